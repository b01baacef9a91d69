/* Text requests on a connection, which only discovery makes. */
#pragma once

#include "pool/connection.h"

/* One PDU of the answer. Unless it @is_last, or the handler closes the connection, more follow. */
typedef void connection_text_handler(void *owner, const uint8_t *text, uint32_t bytes,
				     bool is_last);

/* Once the connection is up. @pair is one key=value, and outlives the exchange. */
void connection_ask(struct connection *connection, const char *pair,
		    connection_text_handler *handler);
