package fs

// requested takes a request from some host, which may come before the grant is recorded.
func (h *hold) requested(force bool) {
	h.session.space.fs.mu.Lock()
	defer h.session.space.fs.mu.Unlock()
	h.forced.Store(force || h.asked && h.forced.Load())
	h.asked = true
	h.heed()
}

// heed begins, under fs.mu, to stop the holders if that has been asked for and
// can be done. Until they have exited, the release is blocked.
func (h *hold) heed() {
	s := h.session
	if !h.asked || !h.granted || h.shared || !h.open() || s.stopped() != nil || h.evicting.Swap(true) {
		return
	}
	go func() {
		defer h.evicting.Store(false)
		s.board.Evict(h.posted, h.forced.Load, s.space.log)
	}()
}
