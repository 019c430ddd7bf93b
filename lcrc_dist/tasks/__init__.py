"""For each kind of problem: how to split it, what to prepare once, how to fit and score a trial."""
