/* Intrusive doubly linked lists, so that queueing never allocates. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define container_of(pointer, type, member) \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* A head must pass through list_init(). A zeroed node is valid and unlinked. */
struct list {
	struct list *next;
	struct list *previous;
};

static inline void list_init(struct list *head)
{
	head->next = head;
	head->previous = head;
}

static inline bool list_is_empty(const struct list *head)
{
	return head->next == head;
}

static inline bool list_is_linked(const struct list *node)
{
	return node->next != NULL;
}

static inline void list_insert_after(struct list *position, struct list *node)
{
	node->previous = position;
	node->next = position->next;
	position->next->previous = node;
	position->next = node;
}

static inline void list_append(struct list *head, struct list *node)
{
	list_insert_after(head->previous, node);
}

/* Harmless on a node that is in no list. */
static inline void list_remove(struct list *node)
{
	if (!node->next)
		return;
	node->previous->next = node->next;
	node->next->previous = node->previous;
	node->next = NULL;
	node->previous = NULL;
}

/* Unlinks and returns the first node, or NULL. */
static inline struct list *list_pop(struct list *head)
{
	struct list *node = head->next;

	if (node == head)
		return NULL;
	head->next = node->next;
	node->next->previous = head;
	node->next = NULL;
	node->previous = NULL;
	return node;
}

/* Makes @to, which need not be initialised, the head of all that @from held. */
static inline void list_move_all(struct list *from, struct list *to)
{
	list_insert_after(from, to);
	list_remove(from);
	list_init(from);
}

/* The body may remove @node, but no other element. */
#define list_for_each(node, head)                                                   \
	for (struct list * (node) = (head)->next, *node##_following = (node)->next; \
	     (node) != (head); (node) = node##_following, node##_following = (node)->next)
