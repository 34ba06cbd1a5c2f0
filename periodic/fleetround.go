package periodic

import (
	"context"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/work"
)

const (
	roundSize  = 500 // ends, and due tasks, in one round
	busyPace   = 10 * time.Millisecond
	firstRetry = 10 * time.Millisecond
)

// round is a store.TaskRound, with what is needed to act on its answer.
type round struct {
	store.TaskRound
	lease        *store.Lease
	asked        []*task // those that it took from the queue
	pauseChanges int
}

func (r *round) empty() bool { return len(r.Look)+len(r.Survived) == 0 && !r.Poll }

func (f *fleet) round(c context.Context, last bool) (store.Next, error) {
	r, untilDue := f.plan(f.replica.Lease(), last)
	if r.empty() {
		return store.Next{Idle: true, Wait: untilDue}, nil
	}
	began := time.Now()
	answer, err := f.replica.ExchangeTasks(c, r.TaskRound)
	switch stuck := f.settle(r, answer, err, last); {
	case stuck && r.lease == nil:
		return store.Next{Wait: store.RetryEvery}, nil
	case stuck:
		return store.Next{Wait: firstRetry}, nil
	}
	// A busy replica lets work pile up for a moment, and so makes fewer rounds.
	return store.Next{Wait: min(time.Duration(len(r.Look))*time.Millisecond, busyPace) - time.Since(began)}, err
}

// plan makes the next round, and says how long to wait if that is empty.
func (f *fleet) plan(lease *store.Lease, last bool) (r round, untilDue time.Duration) {
	f.s.mu.Lock()
	defer f.s.mu.Unlock()
	if changed := f.changed.Swap(false); last { // the last rounds poll only to hand back an unanswered claim
		f.poll = f.poll && f.unanswered == lease
	} else {
		f.poll, untilDue = f.poll || changed && len(f.s.tasks) > 0, longestSleep
	}
	r = round{lease: lease, pauseChanges: f.pauseChanges}
	if last && !f.survivalSent {
		for name, token := range f.running {
			r.Survived = append(r.Survived, store.TaskEnd{Key: f.key(name), Token: token})
		}
	}
	if lease != nil {
		r.Lease, r.Poll, r.Held, f.poll = lease.ID, f.poll, f.unanswered == lease, false
	}
	for _, kept := range f.keptPauses {
		r.Register, r.Look = append(r.Register, kept), append(r.Look, kept.Key)
	}
	if f.keptPauses = nil; f.mayClaim(lease) {
		f.takeDue(&r)
		untilDue = min(untilDue, f.waiting.first().Sub(f.replica.Now()))
	}
	// In a burst of claims, ends wait a round or two so as not to make them late.
	if f.endsDeferred++; len(r.Claims) <= roundSize/5 || f.endsDeferred > 2 || len(f.ends) >= 4*roundSize {
		f.endsDeferred = 0
		f.takeEnds(&r)
	}
	return r, untilDue
}

func (f *fleet) takeEnds(r *round) {
	for _, end := range f.ends {
		if len(r.Ends) == roundSize {
			break
		}
		r.Ends, r.Look = append(r.Ends, end.TaskEnd), append(r.Look, end.Key)
		if end.lease != nil && !end.lease.Valid() {
			r.Survived = append(r.Survived, end.TaskEnd)
		}
	}
	for name := range f.removing {
		if len(r.Remove) == roundSize {
			break
		}
		r.Remove, r.Look = append(r.Remove, f.key(name)), append(r.Look, f.key(name))
	}
}

func (f *fleet) takeDue(r *round) {
	suspect := false // one is asked for
	for now := f.replica.Now(); f.waiting.first() <= now && len(r.asked) < roundSize; {
		t := f.waiting.head()
		v, key := f.views[t], f.key(t.work.Name)
		switch {
		case t.run != nil:
			f.s.overrun(t, f.s.now())
			f.requeue(t, now)
			continue
		case f.removing[key.Name]: // its predecessor goes first
			f.waiting.set(t, now.Add(firstRetry))
			continue
		case v.Crashes.Count >= store.SuspectAt && v.Holder == "":
			if suspect || !f.replica.MayStart(v.Crashes.Count) {
				f.waiting.set(t, now.Add(lookAgain))
				continue
			}
			suspect = true
		}
		f.waiting.set(t, never)
		r.asked, r.Look = append(r.asked, t), append(r.Look, key)
		if !v.registered {
			r.Register = append(r.Register, f.registration(t, now))
		} else if slot, at := f.due(t, now); v.Holder == "" && at <= now {
			r.Claims = append(r.Claims, store.TaskClaim{
				Key: key, Token: v.Token, Mark: v.Mark, Slot: slot, At: at, Once: t.once, Alone: v.Crashes.Count >= store.AloneAt,
			})
		}
	}
}

// settle acts on a round's answer, and reports whether an end or a removal was passed over.
func (f *fleet) settle(r round, answer store.TaskAnswer, err error, last bool) (stuck bool) {
	f.s.mu.Lock()
	defer f.s.mu.Unlock()
	now := f.replica.Now()
	if err != nil {
		if f.poll = f.poll || r.Poll; len(r.Claims) > 0 {
			f.poll, f.unanswered = true, r.lease
		}
		for _, t := range r.asked {
			f.requeue(t, now)
		}
		return false
	}
	f.since, f.survivalSent = max(f.since, answer.UpSince), last
	for _, registration := range r.Register {
		if v := f.views[f.s.tasks[registration.Name]]; v != nil && !f.removing[registration.Name] {
			v.sent = true
		}
	}

	rows := make(map[string]*store.Task, len(answer.Tasks))
	for i, row := range answer.Tasks {
		rows[row.Name] = &answer.Tasks[i]
	}
	for _, key := range r.Remove {
		if row := rows[key.Name]; row != nil && !row.Removed() {
			stuck = true
		} else {
			delete(f.removing, key.Name)
			work.Signal(f.removals)
		}
	}
	for i, row := range answer.Tasks {
		if rows[row.Name] == &answer.Tasks[i] { // its later reading stands
			f.learn(row, r.lease, now)
		}
	}
	for _, key := range r.Look {
		if rows[key.Name] == nil { // it was deleted
			delete(f.ends, key.Name)
			if v := f.views[f.s.tasks[key.Name]]; v != nil {
				v.unregister(r.lease)
			}
		}
	}
	if r.Poll && r.pauseChanges == f.pauseChanges { // otherwise it may be from before the change, and another is due
		f.followPauses(rows)
	}
	for _, t := range r.asked {
		if v := f.views[t]; v != nil {
			v.tries = min(v.tries+1, 8)
			f.requeue(t, now)
		}
	}
	for _, end := range r.Ends {
		stuck = stuck || f.ends[end.Name].TaskEnd == end
	}
	return stuck
}
