"""`evalpin bisect`: joins the search with git's history and with runs of its commits."""
