package runtime

import (
	"io"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// newLogger does not sample: the lines that sampling drops are those of an incident.
func newLogger(s Settings, out io.Writer) *zap.Logger {
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	config.EncodeDuration = zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(config)
	if s.Development {
		config.EncodeTime = zapcore.TimeEncoderOfLayout(time.TimeOnly + ".000")
		config.EncodeLevel = zapcore.CapitalLevelEncoder
		encoder = zapcore.NewConsoleEncoder(config)
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(out), s.LogLevel), zap.ErrorOutput(zapcore.AddSync(io.Discard)))
}

func (a *app) logger(s Settings) *zap.Logger {
	return newLogger(s, a.Output).WithOptions(a.sd.OnFatal())
}
