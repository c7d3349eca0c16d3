"""Each module measures one group of rows: `measure(bench)` yields them."""
