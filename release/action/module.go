// Package action runs long operations that were answered with 202.
//
// An operation is stored before the answer is sent. Unlike a request, it does
// not hold up a shutdown: it is cancelled and handed back, and the active
// release resumes it from its checkpoint. Unlike a job in most queues, it is
// held by a lease, so after a crash it is adopted in seconds, however long its
// timeout. It runs at least once, and so must be idempotent.
//
//	runtime.Main(
//		sqlite.Store("shop.db"),
//		fx.Provide(NewExports), // takes a *action.Kind[Order, File]
//		action.Register("export", (*Exports).Run),
//	)
package action

import (
	"context"
	"fmt"

	"go.uber.org/fx"
	"go.uber.org/zap"
)

// Kind submits and looks up the operations of one kind of action. Inject it as
// a pointer. Its methods are safe from any goroutine, in either role.
type Kind[In, Out any] struct{ kind *kind }

// Register makes a kind of action of a method of T, which fx injects, and
// provides its *Kind[In, Out]. So no two kinds can have the same In and Out.
// Both are stored as JSON. The app needs a store.
func Register[T, In, Out any](name string, method func(T, context.Context, In) (Out, error), opts ...Option) fx.Option {
	if method == nil {
		return Func[In, Out](name, nil)
	}
	return fx.Options(provide[In, Out](name, opts), fx.Invoke(func(k *Kind[In, Out], receiver T) {
		k.bind(func(c context.Context, in In) (Out, error) { return method(receiver, c, in) })
	}))
}

// Func is Register for a function.
func Func[In, Out any](name string, run func(context.Context, In) (Out, error), opts ...Option) fx.Option {
	if run == nil {
		return fx.Error(fmt.Errorf("action %q: the function is nil", name))
	}
	return fx.Options(provide[In, Out](name, opts), fx.Invoke(func(k *Kind[In, Out]) { k.bind(run) }))
}

// provide does not depend on the receiver, so the receiver can depend on its Kind.
func provide[In, Out any](name string, opts []Option) fx.Option {
	return fx.Provide(fx.Annotate(func(r *Runner, log *zap.Logger) (*Kind[In, Out], error) {
		k, err := newKind(r, name, log, opts)
		if err != nil {
			return nil, fmt.Errorf("action %q: %w", name, err)
		}
		return &Kind[In, Out]{k}, nil
	}, fx.ParamTags(`optional:"true"`))) // so that the lack of a store has a plain error
}

func (k *Kind[In, Out]) bind(run func(context.Context, In) (Out, error)) {
	k.kind.run = func(c context.Context, input string) (string, error) {
		in, err := decode[In]("input", input)
		if err != nil {
			return "", Permanent(err)
		}
		out, err := run(c, in)
		if err != nil {
			return "", err
		}
		result, err := encode("result", out)
		return result, Permanent(err)
	}
}

// Get returns an operation of this kind and, once it has succeeded, its result.
func (k *Kind[In, Out]) Get(c context.Context, id string) (Operation, Out, error) {
	var out Out
	op, result, err := k.kind.get(c, id)
	if err == nil && op.State == Succeeded {
		out, err = decode[Out]("result", result)
	}
	return op, out, err
}

// Cancel is [Runner.Cancel] for an operation of this kind.
func (k *Kind[In, Out]) Cancel(c context.Context, id string) (Operation, error) {
	if op, _, err := k.kind.get(c, id); err != nil {
		return op, err
	}
	return k.kind.runner.Cancel(c, id)
}
