"""How settings are declared, parsed and resolved. Each component declares its own."""
