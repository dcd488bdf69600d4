"""A run as text: for a terminal, as Markdown, as JUnit XML and as GitHub's annotations."""
