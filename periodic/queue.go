package periodic

// queue orders tasks by the time they are due. Since slots are aligned, many are
// due together: those form a ring, with only its first in the heap.
type queue struct {
	heap   []entry // four children to a node, so that a sift touches few cache lines
	recent *task   // the last to be queued, whose ring the next may join
}

type entry struct {
	due  instant
	task *task
}

// position is a task's place in a queue.
type position struct {
	prev, next *task // nil if it is not queued
	due        instant
	index      int32 // in the heap, or -1 for all but the first of a ring
}

// set puts t in the queue at due, or takes it out if due is never.
func (q *queue) set(t *task, due instant) {
	if t.next != nil {
		q.remove(t)
	}
	if due == never {
		return
	}
	if r := q.recent; r != nil && r.due == due {
		t.position = position{r, r.next, due, -1}
		t.prev.next, t.next.prev = t, t
	} else {
		t.position = position{t, t, due, -1}
		q.heap = append(q.heap, entry{})
		q.place(len(q.heap)-1, entry{due, t})
	}
	q.recent = t
}

func (q *queue) remove(t *task) {
	if t.next == t {
		last := len(q.heap) - 1
		e := q.heap[last]
		q.heap[last], q.heap = entry{}, q.heap[:last]
		if e.task != t {
			q.place(int(t.index), e)
		}
	} else {
		t.prev.next, t.next.prev = t.next, t.prev
		if t.index >= 0 {
			q.heap[t.index].task, t.next.index = t.next, t.index
		}
	}
	t.position = position{}
	if q.recent == t {
		q.recent = nil
	}
}

// place puts e in the hole at i, moving the hole up or down as the order needs.
func (q *queue) place(i int, e entry) {
	h := q.heap
	move := func(from int) {
		h[i] = h[from]
		h[i].task.index, i = int32(i), from
	}
	for i > 0 && e.due < h[(i-1)/4].due {
		move((i - 1) / 4)
	}
	for first := 4*i + 1; first < len(h); first = 4*i + 1 {
		least := first
		for c := first + 1; c < min(first+4, len(h)); c++ {
			if h[c].due < h[least].due {
				least = c
			}
		}
		if h[least].due >= e.due {
			break
		}
		move(least)
	}
	h[i], e.task.index = e, int32(i)
}

// due returns when t is due, or never.
func (*queue) due(t *task) instant {
	if t.next == nil {
		return never
	}
	return t.due
}

// first returns when the first task is due, or never.
func (q *queue) first() instant {
	if len(q.heap) == 0 {
		return never
	}
	return q.heap[0].due
}

// head returns that task. The queue must not be empty.
func (q *queue) head() *task { return q.heap[0].task }
