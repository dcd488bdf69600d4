"""One module for each framework. Its `records(files)` finds the steps in the framework's own result files.

Which record belongs to which case, variant and replicate is for the framework's reader to say, since it made
the rows.
"""
