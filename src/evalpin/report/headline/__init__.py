"""What a report says first: what got worse, whether that is noise, and what to do."""
