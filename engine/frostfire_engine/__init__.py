"""The engine. Every module here is internal: the public interface is the `frostfire` command."""
