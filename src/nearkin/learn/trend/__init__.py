"""A smooth model of the target, by which the Auto estimators adjust their neighbours."""
