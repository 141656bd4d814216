"""The traversals, each holding one immutable set of rows."""
