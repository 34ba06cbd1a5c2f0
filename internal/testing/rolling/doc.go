// Package rolling holds two tests of the whole runtime on real processes: a
// rolling deploy behind HAProxy, and a soak. The test binary is also the service.
// See docs/rolling-deploy.md.
package rolling
