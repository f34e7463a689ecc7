"""What a model can do. A tool is defined once, and offered as a function call or as a command."""
