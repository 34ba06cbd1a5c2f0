package periodic

// queue orders tasks by when they are due, on one clock T. Since slots are aligned,
// many are due together: those form a ring, with only its first in a heap.
//
// Both parts pay: without the rings BenchmarkAligned takes a quarter
// longer, and with container/heap, BenchmarkSpread does.
type queue[T ~int64] struct {
	heap   []ring
	recent *task // the last to be queued, whose ring the next may join
}

// children is how many a node of the heap has. Four share a cache line.
const children = 4

type ring struct {
	due   int64 // a copy, which spares a comparison the visit to the task
	first *task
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
		t.position, q.heap = position{t, t, int64(due), -1}, append(q.heap, ring{})
		q.fill(len(q.heap)-1, ring{t.due, t})
	}
	q.recent = t
}

func (q *queue[T]) remove(t *task) {
	t.prev.next, t.next.prev = t.next, t.prev
	if end := len(q.heap) - 1; t.next == t { // its ring is gone, so the heap's last takes the place
		last := q.heap[end]
		if q.heap[end], q.heap = (ring{}), q.heap[:end]; last.first != t {
			q.fill(int(t.index), last)
		}
	} else if t.index >= 0 {
		q.heap[t.index].first, t.next.index = t.next, t.index
	}
	if t.position = (position{}); q.recent == t {
		q.recent = nil
	}
}

// fill puts r in the heap, which has an empty place. That moves up past parents
// that are due later than r, or else down past children that are due sooner.
func (q *queue[T]) fill(empty int, r ring) {
	h := q.heap
	moveTo := func(i int) { h[empty], h[i].first.index, empty = h[i], int32(empty), i }
	for empty > 0 && r.due < h[(empty-1)/children].due {
		moveTo((empty - 1) / children)
	}
	for first := children*empty + 1; first < len(h); first = children*empty + 1 {
		soonest := first
		for i := first + 1; i < min(first+children, len(h)); i++ {
			if h[i].due < h[soonest].due {
				soonest = i
			}
		}
		if h[soonest].due >= r.due {
			break
		}
		moveTo(soonest)
	}
	h[empty], r.first.index = r, int32(empty)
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
	if len(q.heap) == 0 {
		return never
	}
	return T(q.heap[0].due)
}

// head returns that task. The queue must not be empty.
func (q *queue[T]) head() *task { return q.heap[0].first }

func (q *queue[T]) all() (tasks []*task) {
	for _, r := range q.heap {
		for t, more := r.first, true; more; t, more = t.next, t.next != r.first {
			tasks = append(tasks, t)
		}
	}
	return tasks
}
