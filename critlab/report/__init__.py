"""Tables, the readout and exports, shared by batch mode and the TUI."""
