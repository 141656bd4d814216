"""Result sets, which keep what a traversal finds, and the sorting behind them."""
