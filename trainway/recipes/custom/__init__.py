"""A user's own `trainway.Recipe`, named as `module:Class`."""
