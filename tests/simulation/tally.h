/* What the summary line counts, so that a suite can tell that each thing really happened. */
#pragma once

/* clang-format off */
#define TALLIES(each) \
	each(REQUESTS, "requests") \
	each(FLUSHES, "flushes and FUA writes") \
	each(QUEUES, "volumes with several queues") \
	each(STRICT, "volumes with strict fencing") \
	each(LATE_WRITES, "late writes") \
	each(HELD_WRITES, "writes held past their sender's end") \
	each(CUT_OFF, "sessions cut off with packets held") \
	each(REINSTATEMENTS, "reinstatements") \
	each(FOREIGN_LOGINS, "logins with another process's ISID") \
	each(RESETS, "LUN resets") \
	each(REFUSED_BY_RESET, "commands refused after a reset") \
	each(IMPOSTORS, "logins at an impostor") \
	each(DEATHS, "deaths") \
	each(DEATHS_IN_CALLS, "deaths inside a call") \
	each(DEATHS_AT_FILES, "deaths at a file operation") \
	each(FORCED_DETACHES, "forced detaches") \
	each(HAND_OVERS, "hand-overs") \
	each(RESUMES, "resumes") \
	each(COMMANDS, "writing commands") \
	each(OPTION_CHANGES, "changes of options") \
	each(LIVE_CHANGES, "changes of paths in use") \
	each(RACES, "opens at once") \
	each(SECOND_WRITERS, "second writers refused") \
	each(STORE_FAILURES, "failed file operations") \
	each(PREEMPTIONS, "preemptions") \
	each(PREEMPTIONS_WITHOUT_ABORT, "preemptions without abort") \
	each(NAMESAKES, "preemptions by a namesake") \
	each(CONFLICTS, "reservation conflicts") \
	each(RESERVATIONS_KEPT, "reservations kept in a restart") \
	each(RESERVATIONS_LOST, "reservations lost in a restart") \
	each(DEFERRED_ERRORS, "deferred errors") \
	each(FAILED_FLUSHES, "flushes failed by one") \
	each(SWAPS, "swapped LUNs seen") \
	each(HUNG_LUNS, "hung LUNs") \
	each(UNMAPPED_LUNS, "unmapped LUNs") \
	each(SLOW_LUNS, "slow LUNs") \
	each(SLOW_CLIENTS, "slow clients") \
	each(SAVED_CHUNKS, "savings for snapshots") \
	each(SNAPSHOT_READS, "reads of snapshots") \
	each(ABORTS, "aborted tasks") \
	each(LATE_NEIGHBOURS, "opens beside a stalled volume") \
	each(TURNED_AWAY, "commands that a sick path or a full task set turned away")
/* clang-format on */

#define TALLY_ENUMERATOR(name, words) TALLY_##name,

enum tally { TALLIES(TALLY_ENUMERATOR) TALLY_KINDS };
