/* What an import would attach: the targets of the node records, and the disks that they show. */
#pragma once

#include "config/configuration.h"
#include "engine/engine.h"
#include "translate.h"

struct planned_disk {
	struct planned_target *target;
	uint32_t lun;
	struct volume_info info;
	struct fault fault; /* why it could not be looked at, if its kind is set */
	/* A disk with several target names is one volume: the first, with the others as paths. */
	struct planned_disk *first; /* NULL in the first itself */
	struct planned_disk *next;
	char name[VOLUME_NAME_SIZE]; /* of its volume, once that is chosen */
};

struct planned_target {
	char name[FAULT_TEXT_SIZE]; /* printable; a file's, if its node record names no target */
	json_t *nodes;		    /* its good node records */
	json_t *bad_nodes;	    /* an array of NODE_ERROR and NODE_ERROR_KIND */
	bool has_options;	    /* they are finished, and have no LUN */
	struct translation translation;
	struct fault fault; /* why it has no disks, if its kind is set */
	struct planned_disk *disks;
	size_t disk_count;
};

struct plan {
	/* Set these, and the rest to zero. */
	const struct translation *given; /* with no arrays */
	const struct configuration *configuration;
	const struct directories *directories;

	struct planned_target *targets;
	size_t target_count;
};

/* Logs in to each target, and writes nothing. Call plan_release() even if it fails. */
int plan_make(struct plan *plan, const json_t *nodes, struct fault *fault);
void plan_release(struct plan *plan);

/* The options of @disk's target, with its LUN and its name. */
int plan_disk_options(const struct planned_disk *disk, struct attach_options *options,
		      struct fault *fault);

/* Adds to those the paths under the disk's other target names. */
int plan_add_other_names(const struct planned_disk *disk, struct attach_options *options,
			 struct fault *fault);
