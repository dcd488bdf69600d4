"""What a policy makes of judges: whether it trusts one, and how a judge's error widens an interval."""
