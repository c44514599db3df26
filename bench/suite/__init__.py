"""The driver of bench/compare: it starts each library's ranks, times them and reports."""
