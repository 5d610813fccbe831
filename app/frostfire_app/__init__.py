"""The window and the command line. Every module here is internal: the public interface is the `frostfire` command."""
