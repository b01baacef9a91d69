/* The layers at the far end: connection, login, authentication, access list and LUN. */
#include <stdlib.h>
#include <string.h>

#include "../invocation.h"
#include "../kernel_initiator.h"
#include "../output.h"
#include "../refusal.h"
#include "base/text.h"
#include "examination.h"
#include "input/quantity.h"

#define TARGETS_TRIED_MAX 8
/* 4096 and its headers: more MTU than this makes no difference. */
#define ROCE_PACKET_BYTES_MAX 4200

enum step { STEP_CONNECTION, STEP_LOGIN, STEP_AUTHENTICATION, STEP_ACCESS, STEP_LUN };

static const char *const layers[] = { "connection", "login", "authentication", "access list",
				      "LUN" };

struct visit {
	struct examination *examination;
	struct attach_options *options;
	struct engine *engine;
	uint16_t *luns;
	size_t lun_count;
	struct fault fault;
};

/* A login is one exchange, so how far it came is read from the way in which it failed. */
static enum step step_of(const struct fault *fault)
{
	switch (fault->kind) {
	case FAULT_AUTHENTICATION:
		return STEP_AUTHENTICATION;
	case FAULT_ACCESS:
		return STEP_ACCESS;
	case FAULT_UNREACHABLE:
		return fault->detail == FAULT_AT_LOGIN ||
				       fault->detail == FAULT_PEER_CLOSED_AT_LOGIN
			       ? STEP_LOGIN
			       : STEP_CONNECTION;
	case FAULT_HOST:
	case FAULT_USAGE:
		return STEP_CONNECTION;
	case FAULT_NONE:
	case FAULT_IO:
	case FAULT_NOT_FOUND:
	case FAULT_IN_USE:
		break;
	}
	return STEP_LOGIN;
}

static void pass_steps_before(struct visit *visit, enum step step)
{
	const struct iscsi_settings *iscsi = &visit->options->disk.target.iscsi;
	struct examination *examination = visit->examination;

	if (step > STEP_CONNECTION)
		finding_ok(examination, layers[STEP_CONNECTION], "the portal takes our connection");
	if (step > STEP_LOGIN)
		finding_ok(examination, layers[STEP_LOGIN], "%s answers",
			   iscsi->target_name[0] ? iscsi->target_name : "discovery");
	/* A target may turn us away before it has asked who we are. */
	if (step == STEP_ACCESS)
		return;
	if (step > STEP_AUTHENTICATION && iscsi->chap.user[0])
		finding_ok(examination, layers[STEP_AUTHENTICATION],
			   "accepted with %sCHAP offered as %s",
			   iscsi->target_chap.user[0] ? "mutual " : "", iscsi->chap.user);
	else if (step > STEP_AUTHENTICATION)
		finding_ok(examination, layers[STEP_AUTHENTICATION], "none is asked for");
	if (step > STEP_ACCESS)
		finding_ok(examination, layers[STEP_ACCESS], "%s is admitted",
			   iscsi->initiator_name);
}

/* Any answer to a login, a refusal too, shows that iSCSI is spoken there. */
static bool speaks_tcp(struct visit *visit)
{
	struct target_options tcp = visit->options->disk.target;
	struct discovery_result result;
	struct fault fault;

	tcp.iscsi.transport = TRANSPORT_TCP;
	tcp.iscsi.target_name[0] = '\0';
	if (engine_discover(visit->engine, &tcp, &result, &fault))
		return step_of(&fault) > STEP_LOGIN;
	free(result.targets);
	return true;
}

static int fail_as_tcp_only(struct visit *visit)
{
	const struct target_options *target = &visit->options->disk.target;
	const struct route *route = &visit->examination->route;
	char url[URL_TEXT_SIZE], otherwise[FAULT_TEXT_SIZE] = "";

	if (!visit->examination->needs_verbs)
		text_format(otherwise, sizeof(otherwise),
			    ". If it is on, it is RoCE or InfiniBand, and we need a device: 'rdma "
			    "link add rxe0 type rxe netdev %s'",
			    route->interface);
	return finding_fail(
		visit->examination, layers[STEP_CONNECTION], FAULT_UNREACHABLE,
		"the port speaks iSCSI over TCP, but not iSER; switch iSER on there (LIO: "
		"'targetcli "
		"/iscsi/TARGET/tpg1/portals/ADDRESS:PORT enable_iser true', tgt: 'driver iser'), "
		"or use %s%s",
		url_format(TRANSPORT_TCP, &target->portals[0], target->iscsi.target_name,
			   visit->options->has_lun ? visit->options->disk.lun : URL_NO_LUN, url),
		otherwise);
}

/* An RDMA connection names its MTU, and a target whose port has a lower one turns it down. */
static int fail_as_rdma_only(struct visit *visit)
{
	const struct route *route = &visit->examination->route;
	const char *cause = visit->fault.text;
	unsigned int peer_mtu = route_probe_peer_mtu(route);

	if (peer_mtu && peer_mtu < route->mtu && peer_mtu < ROCE_PACKET_BYTES_MAX)
		return finding_fail(visit->examination, layers[STEP_CONNECTION], FAULT_UNREACHABLE,
				    "there is an MTU mismatch: %s has %u and the target's end has "
				    "%u; raise the target's, or run 'ip link set %s mtu %u'",
				    route->interface, route->mtu, peer_mtu, route->interface,
				    peer_mtu);
	return finding_fail(visit->examination, layers[STEP_CONNECTION], FAULT_UNREACHABLE,
			    "iSCSI over TCP works, but RDMA does not (%.*s); check that the target "
			    "has an RDMA device of our kind with iSER "
			    "switched on, and that nothing drops RoCE (UDP port 4791)",
			    (int)strcspn(cause, ";"), cause);
}

static int fail_login(struct visit *visit)
{
	const struct iscsi_settings *iscsi = &visit->options->disk.target.iscsi;
	bool nothing_listens =
		!visit->examination->needs_verbs || visit->fault.detail == FAULT_NO_ISER_THERE;

	explain_refusal(visit->engine, visit->options, &visit->fault);
	enum step step = step_of(&visit->fault);

	if (visit->fault.kind == FAULT_UNREACHABLE && iscsi->transport == TRANSPORT_ISER &&
	    step == STEP_CONNECTION && speaks_tcp(visit))
		return nothing_listens ? fail_as_tcp_only(visit) : fail_as_rdma_only(visit);
	pass_steps_before(visit, step);
	return finding_fail(visit->examination, layers[step], visit->fault.kind, "%s",
			    visit->fault.text);
}

static int log_in(struct visit *visit)
{
	visit->options->disk.target.portal_count = 1;
	return engine_list_disks(visit->engine, &visit->options->disk.target, &visit->luns,
				 &visit->lun_count, &visit->fault);
}

/* A portal often lists targets that are meant for other hosts, so any that admits us will do. */
static int log_in_to_any(struct visit *visit, const struct invocation *invocation,
			 const struct discovery_result *result)
{
	size_t count = result->count < TARGETS_TRIED_MAX ? result->count : TARGETS_TRIED_MAX;
	int error = 0;

	for (size_t i = 0; i < count; i++) {
		error = invocation_target_options(invocation, invocation->operands[0],
						  result->targets[i].name, visit->options,
						  &visit->fault);
		if (!error)
			error = log_in(visit);
		if (!error ||
		    (visit->fault.kind == FAULT_UNREACHABLE && !refusal_is_unclear(&visit->fault)))
			break;
	}
	if (result->count > 1)
		finding_note(visit->examination, "discovery",
			     "of %zu targets, this examines %s; give a URL to examine another",
			     result->count, visit->options->disk.target.iscsi.target_name);
	return error ? fail_login(visit) : 0;
}

static int log_in_by_discovery(struct visit *visit, const struct invocation *invocation)
{
	const struct target_options *target = &visit->options->disk.target;
	struct discovery_result result;
	int error;

	if (engine_discover(visit->engine, target, &result, &visit->fault))
		return fail_login(visit);
	if (result.count > 0) {
		error = log_in_to_any(visit, invocation, &result);
	} else {
		pass_steps_before(visit, STEP_ACCESS);
		error = finding_fail(
			visit->examination, layers[STEP_ACCESS], FAULT_ACCESS,
			"the portal lists no target for us; add %s to a target's access list, and "
			"check that the target has iSER on at this portal",
			target->iscsi.initiator_name);
	}
	free(result.targets);
	return error;
}

static int choose_lun(struct visit *visit)
{
	struct attach_options *options = visit->options;
	char listed[FAULT_TEXT_SIZE / 4] = "";

	if (visit->lun_count == 0)
		return finding_fail(visit->examination, layers[STEP_LUN], FAULT_NOT_FOUND,
				    "the target has no disk for us; map a LUN to %s there",
				    options->disk.target.iscsi.initiator_name);
	if (!options->has_lun)
		return attach_options_select_lun(options, visit->luns[0], false, &visit->fault);
	for (size_t i = 0; i < visit->lun_count; i++) {
		if (visit->luns[i] == options->disk.lun)
			return 0;
		if (i < 16)
			text_format(listed + strlen(listed), sizeof(listed) - strlen(listed),
				    "%s%u", i ? ", " : "", visit->luns[i]);
	}
	return finding_fail(visit->examination, layers[STEP_LUN], FAULT_NOT_FOUND,
			    "the target has no disk at LUN %u; end the URL with a LUN that it has "
			    "(%s), or map this one to us",
			    options->disk.lun, listed);
}

static void describe_disk(struct visit *visit, struct disk *disk)
{
	struct examination *examination = visit->examination;
	char size[QUANTITY_TEXT_SIZE];
	struct volume_info info;

	disk_get_info(disk, &info);
	finding_ok(examination, layers[STEP_LUN], "LUN %u has %s in blocks of %u: %s %s, serial %s",
		   visit->options->disk.lun, size_format(info.size_bytes, size), info.block_size,
		   info.vendor, info.model, info.identity.serial);
	if (info.weak_identity)
		finding_note(examination, layers[STEP_LUN],
			     "another disk may report the same identity; give this one a serial "
			     "number of its own on the target");
	if (kernel_initiator_check(visit->options, &visit->fault))
		finding_note(examination, layers[STEP_LUN], "%s", visit->fault.text);
}

static int examine_lun(struct visit *visit)
{
	struct disk_options *options = &visit->options->disk;
	struct disk *disk;
	int error = choose_lun(visit);

	if (error)
		return error;
	/* Whatever a configured volume asks for, this writes nothing and reserves nothing. */
	options->read_only = true;
	options->exclusive = options->exclusive_if_supported = options->preempt = false;
	options->target.discover_paths = false;
	options->queues = 1;
	if (command_open_disk(visit->engine, visit->options, &disk, &visit->fault))
		return finding_fail(visit->examination, layers[STEP_LUN], visit->fault.kind, "%s",
				    visit->fault.text);
	describe_disk(visit, disk);
	error = examine_reads(visit->examination, disk);
	disk_close(disk, DISK_RELEASE);
	return error;
}

int examine_target(struct examination *examination, const struct invocation *invocation)
{
	struct visit visit = { .examination = examination, .options = &examination->options };
	int error;

	if (engine_new(NULL, &visit.engine, &visit.fault))
		return finding_fail(examination, layers[STEP_CONNECTION], visit.fault.kind, "%s",
				    visit.fault.text);
	if (!visit.options->disk.target.iscsi.target_name[0])
		error = log_in_by_discovery(&visit, invocation);
	else
		error = log_in(&visit) ? fail_login(&visit) : 0;
	if (!error) {
		pass_steps_before(&visit, STEP_LUN);
		error = examine_lun(&visit);
	}
	free(visit.luns);
	engine_free(visit.engine);
	return error;
}
