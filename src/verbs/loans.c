/*
 * Clients' memory, registered on each device of a domain.
 *
 * A registration pins pages, but a client can still cut them out of its file, as a VM's balloon
 * does. It then gets new pages while the device keeps the old, and data would go astray. So we
 * register a second mapping, the witness, in which userfaultfd lets no page be faulted in again.
 * A buffer is used in place only if its pages are still there.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/guard.h"
#include "base/kernel_abi.h"
#include "base/log.h"
#include "internal.h"

/* A loan on one device. */
struct pin {
	struct list loan_node;
	struct list registration_node;
	struct memory_loan *loan;
	struct registration *registration;
	struct driver_call call;
	struct fault fault;
	struct guard witness;
	int watch_fd;
	struct ibv_mr *mr;
	atomic_bool has_lost_pages;
	bool is_usable;
	bool is_ending;
};

static struct pin *pin_of_loan(struct list *node)
{
	return container_of(node, struct pin, loan_node);
}

static struct pin *pin_of_registration(struct list *node)
{
	return container_of(node, struct pin, registration_node);
}

static void settle(struct memory_loan *loan)
{
	void (*settled)(struct memory_loan * loan) = loan->settled;

	list_for_each(node, &loan->pins)
		if (verbs_call_is_busy(&pin_of_loan(node)->call))
			return;
	loan->settled = NULL;
	if (settled)
		settled(loan);
}

static int watch_pages(struct pin *pin)
{
	struct uffdio_api api = { .api = UFFD_API, .features = UFFD_FEATURE_SIGBUS };
	struct uffdio_register range = {
		.range = { (uintptr_t)pin->witness.start, pin->witness.bytes },
		.mode = UFFDIO_REGISTER_MODE_MISSING | LINUX_UFFDIO_REGISTER_MODE_MINOR,
	};

	pin->watch_fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | LINUX_UFFD_USER_MODE_ONLY);
	if (pin->watch_fd >= 0 && !ioctl(pin->watch_fd, UFFDIO_API, &api) &&
	    !ioctl(pin->watch_fd, UFFDIO_REGISTER, &range))
		return 0;
	return fault_set(&pin->fault, FAULT_HOST,
			 "userfaultfd cannot watch it: %s; that takes Linux 5.14, and memory from "
			 "memfd, tmpfs or hugetlbfs",
			 strerror(errno));
}

static void unpin(struct driver_call *call)
{
	struct pin *pin = container_of(call, struct pin, call);

	if (pin->mr)
		ibv_dereg_mr(pin->mr);
	if (pin->witness.start)
		munmap(pin->witness.start, pin->witness.bytes);
	if (pin->watch_fd >= 0)
		close(pin->watch_fd);
}

static void unpinned(struct driver_call *call)
{
	struct pin *pin = container_of(call, struct pin, call);

	list_remove(&pin->loan_node);
	list_remove(&pin->registration_node);
	if (!pin->registration->takes_loans)
		verbs_registration_release(pin->registration);
	settle(pin->loan);
	free(pin);
}

static void end_pin(struct pin *pin)
{
	pin->is_ending = true;
	pin->is_usable = false;
	guard_remove(&pin->witness);
	if (!verbs_call_is_busy(&pin->call))
		verbs_call(pin->registration->device->provider, &pin->call, unpin, unpinned);
}

static void make_pin(struct driver_call *call)
{
	struct pin *pin = container_of(call, struct pin, call);
	const struct memory_loan *loan = pin->loan;
	void *witness = mmap(NULL, loan->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, loan->fd,
			     (off_t)loan->file_offset);

	if (witness == MAP_FAILED) {
		fault_out_of_memory(&pin->fault);
		return;
	}
	pin->witness = (struct guard){ .start = witness,
				       .bytes = loan->bytes,
				       .page_bytes = loan->page_bytes,
				       .has_faulted = &pin->has_lost_pages };
	madvise(witness, loan->bytes, MADV_DONTDUMP);
	if (!verbs_register(pin->registration, witness, loan->bytes,
			    pin->registration->keys->region_access | IBV_ACCESS_RELAXED_ORDERING,
			    &pin->mr, &pin->fault))
		watch_pages(pin);
}

static void pin_made(struct driver_call *call)
{
	struct pin *pin = container_of(call, struct pin, call);

	if (pin->fault.kind)
		log_warning(
			pin->loan->name,
			"the client's data is copied, since its memory cannot be used in place: %s",
			pin->fault.text);
	if (pin->fault.kind || pin->is_ending) {
		end_pin(pin);
		return;
	}
	guard_add(&pin->witness);
	pin->is_usable = true;
	settle(pin->loan);
}

/* Without it the data is copied. */
static void add_pin(struct memory_loan *loan, struct registration *registration)
{
	struct pin *pin = calloc(1, sizeof(*pin));

	if (!pin)
		return;
	pin->loan = loan;
	pin->registration = registration;
	pin->watch_fd = -1;
	list_append(&loan->pins, &pin->loan_node);
	list_append(&registration->pins, &pin->registration_node);
	verbs_call(registration->device->provider, &pin->call, make_pin, pin_made);
}

void verbs_lend(struct provider_domain *base, struct memory_loan *loan)
{
	struct verbs_domain *domain = verbs_domain_from(base);

	list_init(&loan->pins);
	list_append(&domain->loans, &loan->node);
	list_for_each(node, &domain->registrations)
		if (container_of(node, struct registration, domain_node)->takes_loans)
			add_pin(loan, container_of(node, struct registration, domain_node));
	settle(loan);
}

void verbs_reclaim(struct provider_domain *base, struct memory_loan *loan)
{
	list_remove(&loan->node);
	list_for_each(node, &loan->pins)
		end_pin(pin_of_loan(node));
	settle(loan);
}

void verbs_loans_start(struct registration *registration)
{
	if (registration->takes_loans || !registration->domain)
		return;
	registration->takes_loans = true;
	list_for_each(node, &registration->domain->loans)
		add_pin(container_of(node, struct memory_loan, node), registration);
}

bool verbs_loans_end(struct registration *registration)
{
	registration->takes_loans = false;
	list_for_each(node, &registration->pins)
		end_pin(pin_of_registration(node));
	return list_is_empty(&registration->pins);
}

static size_t offset_in(const struct pin *pin, const void *buffer)
{
	return (uintptr_t)buffer - (uintptr_t)pin->loan->memory;
}

static struct pin *find_pin(const struct registration *registration, const void *buffer)
{
	list_for_each(node, &registration->pins) {
		struct pin *pin = pin_of_registration(node);

		if (offset_in(pin, buffer) < pin->loan->bytes)
			return pin;
	}
	return NULL;
}

bool verbs_can_reach(struct endpoint *base, const void *buffer, size_t bytes)
{
	struct pin *pin = find_pin(verbs_endpoint_from(base)->registration, buffer);

	if (!pin || !pin->is_usable || bytes > pin->loan->bytes - offset_in(pin, buffer))
		return false;
	guard_touch((uint8_t *)pin->witness.start + offset_in(pin, buffer), bytes,
		    pin->witness.page_bytes);
	if (!pin->has_lost_pages)
		return true;
	pin->is_usable = false;
	log_warning(pin->loan->name,
		    "the client's data is copied from now on, since it has given up registered "
		    "memory; take the balloon device out of the VM");
	return false;
}

struct verbs_place verbs_place_in_loan(const struct registration *registration, const void *buffer)
{
	const struct pin *pin = find_pin(registration, buffer);

	return (struct verbs_place){ (uintptr_t)pin->witness.start + offset_in(pin, buffer),
				     pin->mr };
}
