"""Shows a result. `outline` decides what is shown, and `terminal`, `html` and `drawing` decide how."""
