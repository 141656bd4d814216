"""From cells to values: what each column means, for the commands and the Auto estimators alike."""
