/* The unix socket on which a pool takes requests, and the threads that serve it. */
#pragma once

#include "pool_protocol.h"

struct pool_socket;

/* A NULL @path stands for control.sock in the pool. Close *@result even on an error. */
int pool_socket_open(const char *path, struct disk_pool *pool, struct pool_address address,
		     struct pool_socket **result, struct fault *fault);
/* Waits for the requests that are under way. */
void pool_socket_close(struct pool_socket *control);
