package periodic

import (
	"container/heap"
	"slices"
)

// queue orders tasks by when they are due, on one clock T. Since slots are aligned,
// many are due together: those form a ring, with only its first in the heap.
type queue[T ~int64] struct {
	rings  rings
	recent *task // the last to be queued, whose ring the next may join
}

// position is a task's place in a queue.
type position struct {
	prev, next *task // nil if it is not queued
	due        int64
	index      int32 // in the heap, or -1 for all but the first of a ring
}

// set puts t in the queue at due, or takes it out if due is never.
func (q *queue[T]) set(t *task, due T) {
	if t.next != nil {
		q.remove(t)
	}
	if due == never {
		return
	}
	if r := q.recent; r != nil && r.due == int64(due) {
		t.position = position{r, r.next, r.due, -1}
		t.prev.next, t.next.prev = t, t
	} else {
		t.position = position{t, t, int64(due), int32(len(q.rings))}
		heap.Push(&q.rings, t)
	}
	q.recent = t
}

func (q *queue[T]) remove(t *task) {
	t.prev.next, t.next.prev = t.next, t.prev
	if t.next == t {
		heap.Remove(&q.rings, int(t.index))
	} else if t.index >= 0 {
		q.rings[t.index].first, t.next.index = t.next, t.index
	}
	t.position = position{}
	if q.recent == t {
		q.recent = nil
	}
}

// due returns when t is due, or never.
func (*queue[T]) due(t *task) T {
	if t.next == nil {
		return never
	}
	return T(t.due)
}

// first returns when the first task is due, or never.
func (q *queue[T]) first() T {
	if len(q.rings) == 0 {
		return never
	}
	return T(q.rings[0].due)
}

// head returns that task. The queue must not be empty.
func (q *queue[T]) head() *task { return q.rings[0].first }

func (q *queue[T]) all() (tasks []*task) {
	for _, r := range q.rings {
		tasks = append(tasks, r.first)
		for t := r.first.next; t != r.first; t = t.next {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

// rings is a heap.Interface.
type rings []ring

type ring struct {
	due   int64 // a copy, which spares a comparison the visit to the task
	first *task
}

func (h *rings) Len() int           { return len(*h) }
func (h *rings) Less(i, j int) bool { return (*h)[i].due < (*h)[j].due }
func (h *rings) Push(t any)         { *h = append(*h, ring{t.(*task).due, t.(*task)}) }

func (h *rings) Pop() any {
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return nil
}

func (h *rings) Swap(i, j int) {
	(*h)[i], (*h)[j] = (*h)[j], (*h)[i]
	(*h)[i].first.index, (*h)[j].first.index = int32(i), int32(j)
}
