/* The layers at the far end: connection, login, authentication, access list and LUN. */
#include <stdlib.h>
#include <string.h>

#include "../invocation.h"
#include "../kernel_initiator.h"
#include "../output.h"
#include "../refusal.h"
#include "base/text.h"
#include "diagnosis.h"
#include "input/quantity.h"

#define TARGETS_TRIED_MAX 8
#define RESERVATION_TIMEOUT_MS 5000
#define HELD_ELSEWHERE \
	"%s holds the LUN; to write, detach it there or run 'iser-attach reservation evict'"
/* 4096 and its headers: more MTU than this makes no difference. */
#define ROCE_PACKET_BYTES_MAX 4200

enum step { STEP_CONNECTION, STEP_LOGIN, STEP_AUTHENTICATION, STEP_ACCESS, STEP_LUN };

static const char *const layers[] = { "connection", "login", "authentication", "access list",
				      "LUN" };

struct contact {
	struct diagnosis *diagnosis;
	struct attach_options *options;
	struct engine *engine;
	uint32_t *luns;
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

static void pass_steps_before(struct contact *contact, enum step step)
{
	const struct iscsi_settings *iscsi = &contact->options->volume.target.iscsi;
	struct diagnosis *diagnosis = contact->diagnosis;

	if (step > STEP_CONNECTION)
		finding_ok(diagnosis, layers[STEP_CONNECTION], "the portal takes our connection");
	if (step > STEP_LOGIN)
		finding_ok(diagnosis, layers[STEP_LOGIN], "%s answers",
			   iscsi->target_name[0] ? iscsi->target_name : "discovery");
	/* A target may turn us away before it has asked who we are. */
	if (step == STEP_ACCESS)
		return;
	if (step > STEP_AUTHENTICATION && iscsi->chap.user[0])
		finding_ok(diagnosis, layers[STEP_AUTHENTICATION],
			   "accepted with %sCHAP offered as %s",
			   iscsi->target_chap.user[0] ? "mutual " : "", iscsi->chap.user);
	else if (step > STEP_AUTHENTICATION)
		finding_ok(diagnosis, layers[STEP_AUTHENTICATION], "none is asked for");
	if (step > STEP_ACCESS)
		finding_ok(diagnosis, layers[STEP_ACCESS], "%s is admitted", iscsi->initiator_name);
}

/* Any answer to a login, a refusal too, shows that iSCSI is spoken there. */
static bool speaks_tcp(struct contact *contact)
{
	struct target_options tcp = contact->options->volume.target;
	struct discovery_result result;
	struct fault fault;

	tcp.iscsi.transport = TRANSPORT_TCP;
	tcp.iscsi.target_name[0] = '\0';
	if (engine_discover(contact->engine, &tcp, &result, &fault))
		return step_of(&fault) > STEP_LOGIN;
	free(result.targets);
	return true;
}

static int fail_as_tcp_only(struct contact *contact)
{
	const struct target_options *target = &contact->options->volume.target;
	const struct route *route = &contact->diagnosis->route;
	char url[URL_TEXT_SIZE], otherwise[FAULT_TEXT_SIZE] = "";

	if (!contact->diagnosis->needs_verbs)
		text_format(otherwise, sizeof(otherwise),
			    ". If it is on, it is RoCE or InfiniBand, and we need a device: 'rdma "
			    "link add rxe0 type rxe netdev %s'",
			    route->interface);
	return finding_fail(
		contact->diagnosis, layers[STEP_CONNECTION], FAULT_UNREACHABLE,
		"the port speaks iSCSI over TCP, but not iSER; switch iSER on there (LIO: "
		"'targetcli /iscsi/TARGET/tpg1/portals/ADDRESS:PORT enable_iser true', tgt: "
		"'driver iser'), or use %s%s",
		url_format(TRANSPORT_TCP, &target->portals[0], target->iscsi.target_name,
			   contact->options->has_lun ? (int64_t)contact->options->volume.lun
						     : URL_NO_LUN,
			   url),
		otherwise);
}

/* An RDMA connection names its MTU, and a target whose port has a lower one turns it down. */
static int fail_as_rdma_only(struct contact *contact)
{
	const struct route *route = &contact->diagnosis->route;
	const char *cause = contact->fault.text;
	unsigned int peer_mtu = route_probe_peer_mtu(route);

	if (peer_mtu && peer_mtu < route->mtu && peer_mtu < ROCE_PACKET_BYTES_MAX)
		return finding_fail(contact->diagnosis, layers[STEP_CONNECTION], FAULT_UNREACHABLE,
				    "there is an MTU mismatch: %s has %u and the target's end has "
				    "%u; raise the target's, or run 'ip link set %s mtu %u'",
				    route->interface, route->mtu, peer_mtu, route->interface,
				    peer_mtu);
	return finding_fail(
		contact->diagnosis, layers[STEP_CONNECTION], FAULT_UNREACHABLE,
		"iSCSI over TCP works, but RDMA does not (%.*s); check that the target has an RDMA "
		"device of our kind with iSER switched on, that nothing drops RoCE (UDP port "
		"4791), and that both ends use one RoCE version (default_roce_mode in configfs)",
		(int)strcspn(cause, ";"), cause);
}

static int fail_login(struct contact *contact)
{
	const struct iscsi_settings *iscsi = &contact->options->volume.target.iscsi;
	bool nothing_listens =
		!contact->diagnosis->needs_verbs || contact->fault.detail == FAULT_NO_ISER_THERE;

	explain_refusal(contact->engine, contact->options, &contact->fault);
	enum step step = step_of(&contact->fault);

	if (contact->fault.kind == FAULT_UNREACHABLE && iscsi->transport == TRANSPORT_ISER &&
	    step == STEP_CONNECTION && speaks_tcp(contact))
		return nothing_listens ? fail_as_tcp_only(contact) : fail_as_rdma_only(contact);
	pass_steps_before(contact, step);
	return finding_fail(contact->diagnosis, layers[step], contact->fault.kind, "%s",
			    contact->fault.text);
}

static int log_in(struct contact *contact)
{
	contact->options->volume.target.portal_count = 1;
	return engine_list_disks(contact->engine, &contact->options->volume.target, &contact->luns,
				 &contact->lun_count, &contact->fault);
}

/* A portal often lists targets that are meant for other hosts, so any that admits us will do. */
static int log_in_to_any(struct contact *contact, const struct invocation *invocation,
			 const struct discovery_result *result)
{
	size_t count = result->count < TARGETS_TRIED_MAX ? result->count : TARGETS_TRIED_MAX;
	int error = 0;

	for (size_t i = 0; i < count; i++) {
		error = invocation_target_options(invocation, invocation->operands[0],
						  result->targets[i].name, contact->options,
						  &contact->fault);
		if (!error)
			error = log_in(contact);
		if (!error || (contact->fault.kind == FAULT_UNREACHABLE &&
			       !refusal_is_unclear(&contact->fault)))
			break;
	}
	if (result->count > 1)
		finding_note(contact->diagnosis, "discovery",
			     "of %zu targets, this examines %s; give a URL to examine another",
			     result->count, contact->options->volume.target.iscsi.target_name);
	return error ? fail_login(contact) : 0;
}

static int log_in_by_discovery(struct contact *contact, const struct invocation *invocation)
{
	const struct target_options *target = &contact->options->volume.target;
	struct discovery_result result;
	int error;

	if (engine_discover(contact->engine, target, &result, &contact->fault))
		return fail_login(contact);
	if (result.count > 0) {
		error = log_in_to_any(contact, invocation, &result);
	} else {
		pass_steps_before(contact, STEP_ACCESS);
		error = finding_fail(
			contact->diagnosis, layers[STEP_ACCESS], FAULT_ACCESS,
			"the portal lists no target for us; add %s to a target's access list, and "
			"check that the target has iSER on at this portal",
			target->iscsi.initiator_name);
	}
	free(result.targets);
	return error;
}

static int choose_lun(struct contact *contact)
{
	struct attach_options *options = contact->options;
	char listed[FAULT_TEXT_SIZE / 4] = "";

	if (contact->lun_count == 0)
		return finding_fail(contact->diagnosis, layers[STEP_LUN], FAULT_NOT_FOUND,
				    "the target has no disk for us; map a LUN to %s there",
				    options->volume.target.iscsi.initiator_name);
	if (!options->has_lun)
		return attach_options_select_lun(options, contact->luns[0], false, &contact->fault);
	for (size_t i = 0; i < contact->lun_count; i++) {
		if (contact->luns[i] == options->volume.lun)
			return 0;
		if (i < 16)
			text_format(listed + strlen(listed), sizeof(listed) - strlen(listed),
				    "%s%u", i ? ", " : "", contact->luns[i]);
	}
	return finding_fail(contact->diagnosis, layers[STEP_LUN], FAULT_NOT_FOUND,
			    "the target has no disk at LUN %u; end the URL with a LUN that it has "
			    "(%s), or map this one to us",
			    options->volume.lun, listed);
}

static void describe_disk(struct contact *contact, struct volume *volume)
{
	struct diagnosis *diagnosis = contact->diagnosis;
	char size[QUANTITY_TEXT_SIZE];
	struct volume_info info;

	volume_get_info(volume, &info);
	finding_ok(diagnosis, layers[STEP_LUN], "LUN %u has %s in blocks of %u: %s %s, serial %s",
		   contact->options->volume.lun, size_format(info.size_bytes, size),
		   info.block_size, info.vendor, info.model, info.identity.serial);
	if (info.weak_identity)
		finding_note(diagnosis, layers[STEP_LUN],
			     "another disk may report the same identity; give this one a serial "
			     "number of its own on the target");
	if (kernel_initiator_check(contact->options, &contact->fault))
		finding_note(diagnosis, layers[STEP_LUN], "%s", contact->fault.text);
}

static int diagnose_reservation(struct contact *contact, struct volume *volume, bool reserves)
{
	const char *our_name = contact->options->volume.target.iscsi.initiator_name;
	struct diagnosis *diagnosis = contact->diagnosis;
	struct reservation_report report;
	int error =
		volume_read_reservation(volume, RESERVATION_TIMEOUT_MS, &report, &contact->fault);

	if (error && reserves)
		return finding_fail(diagnosis, "reservation", contact->fault.kind,
				    "%s; attach without --exclusive", contact->fault.text);
	if (error)
		return 0;
	if (!report.is_held)
		finding_ok(diagnosis, "reservation", "the LUN is not reserved");
	else if (reservation_keys_share_a_name(report.holder.key, reservation_key_of(our_name)))
		finding_ok(diagnosis, "reservation", "this host holds it");
	else if (reservation_is_vacant(&report))
		finding_note(
			diagnosis, "reservation",
			"the LUN is vacant, so nobody can write; attach with --exclusive on the "
			"host that is to take over");
	else if (reserves)
		return finding_fail(diagnosis, "reservation", FAULT_IN_USE, HELD_ELSEWHERE,
				    reservation_holder_text(&report));
	else
		finding_note(diagnosis, "reservation", HELD_ELSEWHERE,
			     reservation_holder_text(&report));
	return 0;
}

static int diagnose_lun(struct contact *contact)
{
	struct volume_options *options = &contact->options->volume;
	const struct volume_hooks hooks = { .name = contact->options->name,
					    .check = attach_options_check_identity,
					    .wanted = contact->options };
	bool reserves = options->exclusive && !options->preempt;
	struct volume *volume;
	int error = choose_lun(contact);

	if (error)
		return error;
	/* Whatever a configured volume asks for, this writes nothing and reserves nothing. */
	options->read_only = true;
	options->exclusive = options->exclusive_if_supported = options->preempt = false;
	options->target.discover_paths = false;
	options->queues = 1;
	if (volume_open(contact->engine, options, &hooks, &volume, &contact->fault)) {
		explain_refusal(contact->engine, contact->options, &contact->fault);
		return finding_fail(contact->diagnosis, layers[STEP_LUN], contact->fault.kind, "%s",
				    contact->fault.text);
	}
	describe_disk(contact, volume);
	error = diagnose_reads(contact->diagnosis, volume);
	if (!error)
		error = diagnose_reservation(contact, volume, reserves);
	volume_close(volume, VOLUME_RELEASE);
	return error;
}

int diagnose_target(struct diagnosis *diagnosis, const struct invocation *invocation)
{
	struct contact contact = { .diagnosis = diagnosis, .options = &diagnosis->options };
	int error;

	if (engine_new(NULL, &contact.engine, &contact.fault))
		return finding_fail(diagnosis, layers[STEP_CONNECTION], contact.fault.kind, "%s",
				    contact.fault.text);
	if (!contact.options->volume.target.iscsi.target_name[0])
		error = log_in_by_discovery(&contact, invocation);
	else
		error = log_in(&contact) ? fail_login(&contact) : 0;
	if (!error) {
		pass_steps_before(&contact, STEP_LUN);
		error = diagnose_lun(&contact);
	}
	free(contact.luns);
	engine_free(contact.engine);
	return error;
}
