"""One case whole: its input, outputs, verdicts and steps, beside the baseline's."""
