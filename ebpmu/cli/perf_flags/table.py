"""Lists perf's flags and commands with what each is here. Those that we spell alike are left out.

A flag that is ours too, such as -d, has its rule only where ours cannot take the value that follows.
"""

from ebpmu.cli.perf_flags.rules import Missing, Needless, Same, Table, Use

_DEFAULT = Same()
_NO_SUMS_BY_CPU = Missing("`ebpmu trace -C` chooses the CPUs while it samples")
_NAMED_AT_ONCE = "a capture holds the names that were found while it was made"
_BRACES = Use("braces, as in -e '{cycles,instructions}'")
_FUNCTIONS = Use("`ebpmu trace`, or t on a row, since the rows of `top` are processes")

_EVENTS_AND_TARGETS: Table = {
    "-i": Same("--no-inherit", "it leaves out child processes, though here threads still count"),
    "-G=": {
        ".*,.*": Use("--by cgroup, or --cgroup with one cgroup for all events"),
        ".*": Same("--cgroup={}"),
    },
    "--uid=": Same("--user={}"),
    "--pfm-events=": Same("--event={}"),
    "--all-user": Same("--all-user"),
    "--all-kernel": Same("--all-kernel"),
    "--group": _BRACES,
    "--filter= --control=": Missing(),
}

_STAT: Table = {
    **_EVENTS_AND_TARGETS,
    "-d": Same("--detailed", "without a time after it, it adds the cache events of --detailed"),
    "--detailed": Same("--detailed"),
    "-A --no-aggr": Same("--by=cpu"),
    "--per-thread": Same("--by=thread"),
    "--per-core": Same("--by=core"),
    "--per-socket": Same("--by=socket"),
    "--timeout=": Same("--duration={}ms"),
    "--interval-print=": Same("--interval={}"),
    "--topdown": Same("--topdown"),
    "--td-level=": {"0": Same("--topdown=2"), ".*": Same("--topdown={}")},
    "-M= --metrics=": {
        "topdownl1": Same("--topdown=1"),
        "topdownl2": Same("--topdown=2"),
        ".*": Use("--topdown, --sockets, or -e with both events of a ratio"),
    },
    "-B --big-num --scale --hybrid-merge": _DEFAULT,
    "--bpf-counters --bpf-attr-map= --no-affinity": Needless("ebpmu chooses how to read the counters"),
    "-x= --field-separator=": Use("--csv, whose columns are not perf's"),
    "-j --json-output": Use("--json, whose keys are not perf's"),
    "--no-big-num": Use("--csv or --json"),
    "-g": _BRACES,
    "--for-each-cgroup=": Use("--by cgroup"),
    "--interval-count=": Use("-d with the time of all the intervals, as in -I 1000 -d 5"),
    "--interval-clear": Use("`ebpmu top`"),
    "--append": Use(">> FILE, since the result goes to standard output"),
    "--log-fd=": Use("-o FILE"),
    "--cputype= --pmu-filter= --no-merge": Use("a PMU's name in the event, as in -e cpu_core/cycles/"),
    "--percore-show-thread": Use("--by core"),
    "--per-die --per-node --per-cluster --per-cache?": Missing("--by takes cpu, core and socket"),
    "-D= --delay=": Missing("-I shows the start apart from the rest"),
    "-n --null": Missing("-n N is the number of rows here"),
    "-S --sync --pre= --post=": Missing("run that before or after ebpmu"),
    "--metric-only --metric-no-group --metric-no-merge --metric-no-threshold": Missing(
        "ratios are columns beside their events"
    ),
    "-b= --bpf-prog=": Missing(),
    "-T --transaction --smi-cost --iostat? --no-scale --table --summary --no-csv-summary --quiet": Missing(),
}

_RECORD: Table = {
    **_EVENTS_AND_TARGETS,
    "-F= --freq=": Same("--frequency={}"),
    "--count=": Same("--period={}"),
    "-b --branch-any": Same("--branches=sampled"),
    "-j= --branch-filter=": {
        "any": Same("--branches=sampled"),
        ".*": Use("--branches, which takes all kinds"),
    },
    "-s --stat --no-switch-events --all-cgroups --strict-freq": _DEFAULT,
    "-P --period": Needless("samples are always weighted by their periods; -c N sets the period"),
    "-m= --mmap-pages= --mmap-flush= --aio? --affinity= --threads? --no-buffering -r= --realtime=": Needless(
        "ebpmu sizes and reads its buffers itself, and counts what it loses"
    ),
    "-z? --compression-level?": Needless("a capture holds sums, not single samples"),
    "-k= --clockid=": Needless("ebpmu reads jitdumps itself"),
    "-B --no-buildid -N --no-buildid-cache --buildid-all --buildid-mmap --no-buildid-mmap --namespaces "
    "--no-bpf-event --synth= --tail-synthesize --num-thread-synthesize= --proc-map-timeout=": Needless(
        "ebpmu names the code while it samples"
    ),
    "-d --data": Use("--stream, which prints each sample with its address (-d SECONDS is a duration here)"),
    "-T --timestamp --sample-cpu --sample-identifier": Use(
        "--stream, which prints each sample's time and CPU"
    ),
    "-n --no-samples": Use("`ebpmu stat` (-n N is the number of rows here)"),
    "-W --weight --phys-data --sample-mem-info": Missing("`ebpmu sharing` finds contended cache lines"),
    "-D= --delay=": Use("`ebpmu report --time 500ms..` afterwards"),
    "--per-thread": Use("-t TID or --no-inherit; the totals are by thread anyway"),
    "--switch-events --off-cpu-thresh=": Use("--off-cpu"),
    "--switch-output? --switch-output-event= --switch-max-files= --overwrite --max-size=": Use(
        "`ebpmu export --record FOLDER --profile`"
    ),
    "--timestamp-filename": Use("no -o, since the default name has the time"),
    "--debuginfod?": Use("--debuginfod alone, with the servers in DEBUGINFOD_URLS"),
    "-S? --snapshot? --aux-sample?": Missing("--branches=all records every branch on Intel"),
    "-q --quiet": Missing("redirect the output"),
    "-I? --intr-regs? --user-regs? -R --raw-samples --code-page-size --data-page-size --transaction "
    "--running-time --timestamp-boundary --kernel-callchains --user-callchains --exclude-perf --kcore "
    "--vmlinux= --clang-path= --clang-opt= --dry-run --latency --setup-filter=": Missing(),
}

_CAPTURES: Table = {
    "-d= --dsos=": Same("--module={}"),
    "--comms=": Same("--comm={}"),
    "-f --force --demangle": _DEFAULT,
    "-m --modules --ignore-vmlinux": Needless(_NAMED_AT_ONCE),
    "-k= --vmlinux= --kallsyms= --symfs= --addr2line= --no-demangle --demangle-kernel": Missing(
        _NAMED_AT_ONCE
    ),
    "-S= --symbols= --symbol-filter=": Use("--focus REGEX, which keeps what such a function calls too"),
    "-t= --field-separator=": Use("--json (-t TID is a thread here)"),
    "-D --dump-raw-trace": Use("`ebpmu trace --stream`, since a capture holds sums"),
    "--cpu=": _NO_SUMS_BY_CPU,
    "-q --quiet": Missing("notes go to standard error, or below the tables"),
    "--percentage=": Missing(),
}

_VIEWS: Table = {
    **_CAPTURES,
    "-i= --input=": Same("{}"),
    "-C=": _NO_SUMS_BY_CPU,
    "--stdio --stdio2": _DEFAULT,
    "--stdio-color=": {"never|auto": _DEFAULT, ".*": Missing()},
    "--tui --gtk": Use("`ebpmu report -o page.html`"),
    "--percent-limit=": Use("-n N, which limits the rows by their number"),
    "--show-total-period": Use("--json, which has the weights"),
    "-M= --disassembler-style= --objdump= --asm-raw --no-source --prefix= --prefix-strip= --percent-type= "
    "--itrace?": Missing(),
}

_REPORT: Table = {
    **_VIEWS,
    "-c=": Same("--comm={}"),
    "-n": Same("", "without a number after it, it asks for the samples, which are always shown"),
    "--no-children": Same("--no-children"),
    "--show-nr-samples --inline --skip-empty": _DEFAULT,
    "-g= --call-graph=": {
        "none": _DEFAULT,
        ".*folded.*": Use("--format folded"),
        ".*callee.*": Use("--callers FUNCTION"),
        "(graph,?|caller,?)*": Same("--tree"),
        ".*": Use("--tree or --callers FUNCTION, with -n N in place of a threshold"),
    },
    "-G --inverted": Same("--tree"),
    "-s=": {
        "sym|symbol": _DEFAULT,
        "dso": Use("--module NAME for one module's share"),
        ".*": Same("--sort={}"),
    },
    "-T --threads": Same("--by=thread"),
    "-b --branch-stack": Needless("a capture of `trace --branches` always shows its branches"),
    "-p= --parent= -x --exclude-other": Use("--focus REGEX (here -p takes a PID, and --comm a name)"),
    "-F= --fields= -w= --column-widths= --pretty=": Use("--json"),
    "--group": Use("no flag: both events of a ratio give a table of it by function"),
    "--group-sort-idx=": Use("--sort EVENT"),
    "-H --hierarchy": Use("--sort module, or --tree for the calls"),
    "--source --full-source-path": Use("`ebpmu annotate`"),
    "--header --header-only -I --show-info --stats": Use("--json, which describes the run too"),
    "--tasks": Use("--processes"),
    "--mem-mode": Use("`ebpmu sharing`"),
    "--switch-on= --switch-off= --show-on-off-events --time-quantum=": Use("--time FROM..TO"),
    "--socket-filter=": _NO_SUMS_BY_CPU,
    "-U --hide-unresolved --no-inline --max-stack= --ignore-callees= --branch-history --stitch-lbr --mmaps "
    "--total-cycles --show-cpu-utilization --show-ref-call-graph --samples= --raw-trace --disable-order --ns "
    "--no-branch-stack --no-itrace --latency --parallelism=": Missing(),
}

_ANNOTATE: Table = {
    **_VIEWS,
    "-s= --symbol=": Same("{}"),
    "--source -l --print-line --group": _DEFAULT,
    "-n --show-nr-samples": Use("--json, which has the weights (-n N is the number of instructions here)"),
    "-P --full-paths --skip-missing": Missing(),
}

_DIFF: Table = {
    **_CAPTURES,
    "-C=": Same("--comm={}"),
    "-c= --compute= -F --formula -p --period": Use("--json, which has both sides' amounts"),
    "-s= --sort= -o= --order= -b --baseline-only --cycles-hist --stream": Missing(),
}

_TOP: Table = {
    **_EVENTS_AND_TARGETS,
    "--delay=": Same("--interval={}"),
    "--stdio": Same("--batch"),
    "--tui -z --zero": _DEFAULT,
    "--comms=": Use("--comm PATTERN"),
    "-s=": Use("--by GROUP for the rows, and --sort COLUMN for their order"),
    "-K --hide_kernel_symbols -U --hide_user_symbols": Use(":u or :k after an event, as in -e cycles:u"),
    "-g --call-graph= -F= --freq= -c= --count= -E= --entries= -n --show-nr-samples --children --no-children "
    "--dsos= --symbols= --percent-limit= --hierarchy --fields= -m= --mmap-pages= -k= --vmlinux=": _FUNCTIONS,
}

FLAGS = {
    "stat": _STAT,
    "trace": _RECORD,
    "report": _REPORT,
    "annotate": _ANNOTATE,
    "diff": _DIFF,
    "top": _TOP,
}

COMMANDS = {
    "c2c": "sharing",
    "mem": "sharing",
    "script": "trace --stream",
    "sched": "stat --waits",
    "inject": "trace",
    "version": "--version",
}
