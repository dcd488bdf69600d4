"""Metrics, intervals, rules and the gate, as pure functions.

A decision flows through `cases.accounts` (rows against the lock), `samples` (rows to one value for each case),
`estimates` (samples to intervals), `rules.metric` (an interval against a limit) and `gate` (all rules together).
"""
