"""Drawing on a grid of cells: text, bars, charts, tables and pictures, free of any session."""
