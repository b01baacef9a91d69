/* The connections between processes and the model target, and what can befall them. */
#pragma once

#include "iscsi/pdu.h"
#include "iser/header.h"
#include "process.h"

#define PACKET_BYTES (ISER_PDU_HEADERS_BYTES + ISCSI_SEGMENT_BYTES)

/* What an answer means to its receiver, for the checks on what that does next. */
enum news { NEWS_NONE, NEWS_OUR_DISK, NEWS_OTHER_DISK, NEWS_DEFERRED_ERROR, NEWS_EVICTION };

/* Who sent a command, and in what state. */
struct sender {
	struct tenure *tenure; /* NULL outside a storm */
	bool was_opening;
	bool knew_of_eviction;
	uint64_t sent_ns;
};

struct packet {
	struct list node;
	uint64_t due_ns;
	struct sender sender; /* of the command, in an answer too */
	enum news news;
	unsigned int lun; /* that the news is of */
	uint32_t length;
	uint8_t bytes[PACKET_BYTES];
};

/* One direction of a connection: in order, and late by chance. */
struct lane {
	struct wire *wire;
	struct list packets;
	struct timer timer;
};

enum wire_state { WIRE_NEW, WIRE_CONNECTING, WIRE_OPEN, WIRE_FAILED, WIRE_CLOSING, WIRE_CLOSED };

/* A connection. The initiator has it as an endpoint. It lasts until its last packet arrives. */
struct wire {
	struct fake_endpoint fake;
	struct list node;
	struct process *process;
	unsigned int path;
	enum wire_state state;
	bool is_to_impostor;
	bool is_deaf;	/* it was cut while held: packets reach the target, and none comes back */
	bool is_cut;	/* it loses all packets, for good */
	bool is_reset;	/* the initiator is about to be told that it has ended */
	bool is_orphan; /* the initiator has closed it, or died */
	uint64_t held_since_ns;
	uint64_t held_until_ns; /* nothing reaches the target before this */
	struct timer timer;
	struct deferred completion;
	struct lane outbound;
	struct lane inbound;
	uint64_t identified_ns[WORLD_LUNS]; /* when it last showed the right disk, or 0 */
	struct session *session;
};

struct network_path {
	int32_t group;
	uint32_t latency_ms;
	bool is_cut;
	bool refuses_logins;
	bool is_disabled;	/* by the user */
	bool leads_to_impostor; /* another target of the same name, with other disks */
	uint64_t mended_ns;
	/* Until then its side of the target answers I/O with this status, and any such sense. */
	uint64_t sick_until_ns;
	uint8_t sick_status;
	uint8_t sick_key;
	uint16_t sick_code;
	/* It answers pings, and not these commands. */
	bool ignores_io, ignores_all;
	unsigned int io_commands; /* that it has taken */
	unsigned int refusals;
};

struct network {
	struct fake_provider fake;
	struct network_path paths[WORLD_PATHS];
	unsigned int path_count;
	struct list wires;
};

extern struct network network;

#define wire_at(list_node) container_of(list_node, struct wire, node)

static inline const uint8_t *packet_bhs(const struct packet *packet)
{
	return packet->bytes + ISER_HEADER_BYTES;
}

static inline unsigned int bhs_lun(const uint8_t *bhs)
{
	return bhs[BHS_LUN + 1];
}

/* wire.c */
extern const struct fake_peer wire_peer;

void wire_reset(struct wire *wire);
/* The initiator's end has gone. What it has sent goes on, with its data. */
void wire_orphan(struct wire *wire);
bool wire_holds_packets(const struct wire *wire);
/* A packet that the target fills in; it is on its way already. */
struct packet *wire_reply(struct wire *wire);
/* Copies out the data of a command, and returns its length. @data may be NULL. */
uint32_t wire_fetch(struct wire *wire, const struct packet *packet, uint8_t *data);

/* network.c */
void network_init(void);
struct portal network_portal(unsigned int path);
unsigned int network_path(const struct portal *portal);
/* Silently loses every connection on the path, and new ones until it is mended. */
void network_cut(unsigned int path);
void network_mend(unsigned int number, bool to_impostor);
void network_reset_path(unsigned int path);
/* Holds back what the process sends on its present connections on the mask @paths. */
void network_hold(const struct process *process, unsigned int paths, uint32_t duration_ms);
void network_orphan(const struct process *process);
/* Whether a login may have been unable to reach the wire's portal group since its hold began. */
bool network_was_out_of_reach(const struct wire *wire);
bool network_holds_packets(void);
bool network_exposes(const void *buffer, size_t bytes);

/* observer.c */
void observe_sending(struct wire *wire, struct packet *packet);
void observe_arrival(struct wire *wire, const struct packet *packet);
