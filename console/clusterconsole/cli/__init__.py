"""The commands: parse, call, print. Standard output is data; standard error is talk."""
