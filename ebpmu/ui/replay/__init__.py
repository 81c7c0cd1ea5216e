"""Shows a history or a trace in the view of `top`. Nothing here looks at the running system."""
