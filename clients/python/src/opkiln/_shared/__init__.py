"""Calls through shared memory, as transport/session_socket.h defines them.

transport   opens a session when the server is on this host, and remembers warm calls
call        runs one call on a stream: places its tensors, and waits for its answer
template    a call's header, encoded once for all calls with its signature
staging     copies the inputs that are not in shared memory
session     the socket on which regions and streams are made
ring        a stream
regions     the memory of large tensors, and the pool to which it returns
fork        gives a child process its own copy of that memory
system      the system calls that Python lacks
"""
