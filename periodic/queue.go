package periodic

// queue is a min-heap of tasks by the time they are due. It has four children to
// a node and keeps the time beside the pointer, so that a sift touches few cache
// lines.
type queue []entry

type entry struct {
	due  instant
	task *task
}

// set puts t in the queue at due, or takes it out if due is never.
func (q *queue) set(t *task, due instant) {
	i, e := int(t.index), entry{due, t}
	switch {
	case i < 0 && due == never:
		return
	case i < 0:
		i, *q = len(*q), append(*q, e)
	case due == never:
		last := len(*q) - 1
		e, (*q)[last] = (*q)[last], entry{}
		*q, t.index = (*q)[:last], -1
		if i == last {
			return
		}
	}
	q.place(i, e)
}

// place puts e in the hole at i, moving the hole up or down as the order needs.
func (q queue) place(i int, e entry) {
	move := func(from int) {
		q[i] = q[from]
		q[i].task.index, i = int32(i), from
	}
	for i > 0 && e.due < q[(i-1)/4].due {
		move((i - 1) / 4)
	}
	for first := 4*i + 1; first < len(q); first = 4*i + 1 {
		least := first
		for c := first + 1; c < min(first+4, len(q)); c++ {
			if q[c].due < q[least].due {
				least = c
			}
		}
		if q[least].due >= e.due {
			break
		}
		move(least)
	}
	q[i], e.task.index = e, int32(i)
}

// due returns when t is due, or never.
func (q queue) due(t *task) instant {
	if t.index < 0 {
		return never
	}
	return q[t.index].due
}

// first returns when the first task is due, or never.
func (q queue) first() instant {
	if len(q) == 0 {
		return never
	}
	return q[0].due
}
