/* burst MS: `caller` spends this much CPU time in `hot`. */
#include <stdlib.h>
#include <time.h>

static volatile long sum;

__attribute__((noipa)) void hot(void)
{
	for (long i = 0; i < 1000000; i++)
		sum += i;
}

__attribute__((noipa)) void caller(long milliseconds)
{
	while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000))
		hot();
}

int main(int count, char **arguments)
{
	caller(atol(arguments[count - 1]));
	return 0;
}
