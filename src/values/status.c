/* The words that status, events and metrics use. */
#include "values/status.h"

const char *volume_state_name(enum volume_state state)
{
	static const char *const names[] = {
		[VOLUME_UP] = "up",
		[VOLUME_DEGRADED] = "degraded",
		[VOLUME_WAITING] = "waiting",
		[VOLUME_FAILED] = "failed",
	};

	return names[state];
}

const char *reservation_state_name(enum reservation_state state)
{
	return state == RESERVATION_HELD ? "held" : state == RESERVATION_LOST ? "lost" : "none";
}

const char *volume_event_kind_name(enum volume_event_kind kind)
{
	static const char *const names[] = {
		[VOLUME_EVENT_STATE] = "state",
		[VOLUME_EVENT_PATH] = "path",
		[VOLUME_EVENT_SIZE] = "size",
		[VOLUME_EVENT_ALARM] = "alarm",
		[VOLUME_EVENT_RESERVATION] = "reservation",
		[VOLUME_EVENT_FENCE] = "fence",
		[VOLUME_EVENT_PROTECTION] = "protection",
		[VOLUME_EVENT_PROOF] = "proof",
		[VOLUME_EVENT_ABILITY] = "ability",
	};

	return names[kind];
}

const char *path_state_name(enum path_state state)
{
	static const char *const names[] = {
		[PATH_UP] = "up",
		[PATH_CONNECTING] = "connecting",
		[PATH_DOWN] = "down",
		[PATH_HELD] = "held",
		[PATH_STANDBY] = "standby",
		[PATH_REFUSED] = "refused",
		[PATH_DRAINING] = "draining",
		[PATH_DISABLED] = "disabled",
	};

	return names[state];
}
