/* Socket addresses of either family, and TCP connections to them. */
#pragma once

#include <net/if.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#include "base/fault.h"

#define ADDRESS_TEXT_SIZE 80

socklen_t address_length(const struct sockaddr_storage *address);
uint16_t address_port(const struct sockaddr_storage *address);
bool address_is_loopback(const struct sockaddr_storage *address);

/* "192.0.2.2:3260" or "[2001:db8::1]:3260". Returns @text. */
const char *address_format(const struct sockaddr_storage *address, char text[ADDRESS_TEXT_SIZE]);

/* Blocks on the name service. Returns how many of @addresses it filled, or a negative errno. */
int address_resolve(const char *host, uint16_t port, struct sockaddr_storage *addresses,
		    unsigned int capacity, struct fault *fault);

/* The local address that the route to @peer would use. Sends nothing. */
int address_route_source(const struct sockaddr_storage *peer, struct sockaddr_storage *source);

/* The interface that has @address. If none has, @name is left as it is. */
bool address_find_interface(const struct sockaddr_storage *address, char name[IF_NAMESIZE]);

/* Starts a non-blocking TCP connection without Nagle. Returns it, or a negative errno. */
int address_connect(const struct sockaddr_storage *peer, const struct sockaddr_storage *source,
		    struct fault *fault);

/* The traffic class of what a socket of either family sends from now on. */
void address_set_tos(int fd, uint8_t tos);
/*
 * After an ordinary close, or our death, the kernel goes on sending what it holds for minutes: old
 * writes, which could land on newer ones. A socket that resets throws them away.
 */
void address_set_reset_on_close(int fd, bool reset);

/* Puts the @error of a failed connect() in words, with its remedy. */
int address_connect_fault(struct fault *fault, int error);
