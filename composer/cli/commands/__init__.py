"""One module a command, each naming it `command`. They import their work when they run, to keep --help quick."""
