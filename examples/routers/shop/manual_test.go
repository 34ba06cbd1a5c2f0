package shop

import _ "go.uber.org/zap/exp/zapslog" // the manual's snippets for gin are compiled in this module
