/* Random requests, checked against what has been acknowledged. */
#include "model.h"

#define REQUEST_GRAINS_MAX 40

static void fill_grain(uint8_t *grain, uint32_t number, uint32_t index)
{
	for (uint32_t at = 0; at < GRAIN_BYTES; at += 8)
		put_be64(grain + at, number ? (uint64_t)number << 32 | index : 0);
}

static void check_grain(struct model *model, const char *where, const uint8_t *grain,
			uint32_t index, uint32_t floor)
{
	uint32_t number = get_be32(grain);
	uint8_t expected[GRAIN_BYTES];

	fill_grain(expected, number, index);
	if (memcmp(grain, expected, GRAIN_BYTES) != 0)
		world_violation(model->world,
				"misplaced: %s of LUN %u has foreign bytes in grain %u", where,
				model->lun, index);
	if ((number ? number : model->zeroed[index]) < floor)
		world_violation(model->world,
				"overtaken: %s of LUN %u has write %u in grain %u, though %u was "
				"acknowledged",
				where, model->lun, number, index, floor);
}

void model_check_disk(struct model *model, uint64_t lba, uint32_t blocks)
{
	uint32_t first = (uint32_t)lba * BLOCK_BYTES / GRAIN_BYTES;

	for (uint32_t index = first; index < first + blocks * BLOCK_BYTES / GRAIN_BYTES; index++)
		check_grain(model, "the disk", model->data + index * GRAIN_BYTES, index,
			    model->acknowledged[index]);
}

static void check_result(struct model_request *own)
{
	const struct volume_request *request = &own->request;
	struct model *model = own->model;
	uint32_t first = (uint32_t)request->offset / GRAIN_BYTES;

	for (uint32_t i = 0; i < request->length / GRAIN_BYTES; i++) {
		uint32_t index = first + i;

		if (request->op == VOLUME_READ) {
			check_grain(model, "a read", (uint8_t *)request->buffer + i * GRAIN_BYTES,
				    index, own->floors[index]);
		} else if (request->op != VOLUME_TRIM) {
			model->acknowledged[index] = MAX(model->acknowledged[index], own->number);
			check_grain(model, "the disk", model->data + index * GRAIN_BYTES, index,
				    model->acknowledged[index]);
		}
	}
}

static void on_done(struct volume_request *request)
{
	struct model_request *own = container_of(request, struct model_request, request);
	struct model *model = own->model;

	world_trace(model->world, "LUN %u: request %u ends with %d", model->lun, own->number,
		    request->error);
	if (!own->is_busy)
		world_violation(model->world, "a request ended twice");
	if (request->error && !model->may_fail)
		world_violation(model->world, "a request failed with %d", request->error);
	if (!request->error)
		check_result(own);
	if (request->buffer) {
		if (network_exposes(model->world, request->buffer, request->length))
			world_violation(model->world,
					"a buffer came back within the target's reach");
		memset(request->buffer, 0xee, request->length);
		arena_put(volume_buffers(model->volume), request->buffer, request->length);
	}
	own->is_busy = false;
	model->busy--;
	model->completed += !request->error;
}

static struct volume_request random_request(struct world *world)
{
	static const enum volume_op ops[] = {
		VOLUME_READ,  VOLUME_READ, VOLUME_WRITE, VOLUME_WRITE,
		VOLUME_WRITE, VOLUME_ZERO, VOLUME_TRIM,	 VOLUME_FLUSH
	};
	enum volume_op op = ops[world_random(world, ARRAY_LENGTH(ops))];
	uint32_t unit = op == VOLUME_READ || world_random(world, 2) ? BLOCK_BYTES : GRAIN_BYTES;
	uint32_t length = (1 + world_random(world, REQUEST_GRAINS_MAX * GRAIN_BYTES / unit)) * unit;

	if (op == VOLUME_FLUSH)
		return (struct volume_request){ .op = op, .done = on_done };
	return (struct volume_request){
		.op = op,
		.flags = world_random(world, 8) ? 0 : VOLUME_FUA,
		.offset = world_random(world, (MODEL_BLOCKS * BLOCK_BYTES - length) / unit + 1) *
			  unit,
		.length = length,
		.done = on_done,
	};
}

void model_submit(struct model *model)
{
	struct model_request *own = model->requests;

	if (model->busy == MODEL_DEPTH)
		return;
	while (own->is_busy)
		own++;

	struct volume_request *request = &own->request;

	*request = random_request(model->world);
	if (request->op == VOLUME_READ || request->op == VOLUME_WRITE) {
		request->buffer = arena_get(volume_buffers(model->volume), request->length, NULL);
		if (!request->buffer)
			world_violation(model->world, "buffers have leaked");
	}
	own->is_busy = true;
	own->number = ++model->last_number;
	model->busy++;
	for (uint32_t i = 0; i < request->length / GRAIN_BYTES; i++) {
		uint32_t index = (uint32_t)request->offset / GRAIN_BYTES + i;

		if (request->op == VOLUME_READ)
			own->floors[index] = model->acknowledged[index];
		else if (request->op == VOLUME_WRITE)
			fill_grain((uint8_t *)request->buffer + i * GRAIN_BYTES, own->number,
				   index);
		else
			model->zeroed[index] = own->number;
	}
	world_trace(model->world, "LUN %u: request %u is op %d on bytes %u+%u", model->lun,
		    own->number, request->op, (unsigned int)request->offset,
		    (unsigned int)request->length);
	volume_submit(model->volume, request);
}

void model_init(struct model *model, struct world *world, unsigned int lun)
{
	memset(model, 0, sizeof(*model));
	model->world = world;
	model->lun = lun;
	for (unsigned int i = 0; i < MODEL_DEPTH; i++)
		model->requests[i].model = model;
	world->disks[lun] = (struct world_disk){ .blocks = MODEL_BLOCKS, .data = model->data };
}
