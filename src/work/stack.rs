//! Gives back the stack that a deeply nested statement has used. A thread would keep it for as long as it lives.

#[cfg(target_os = "linux")]
pub fn trim() {
    /// What is kept below this frame. It is a multiple of any page size.
    const MARGIN: usize = 256 << 10;
    let (mut lowest, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are filled in before they are read. The range lies in this thread's own stack, well below
    // the running frame, where nothing is alive.
    unsafe {
        let mut attributes: libc::pthread_attr_t = std::mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) != 0 {
            return;
        }
        libc::pthread_attr_getstack(&attributes, &mut lowest, &mut size);
        libc::pthread_attr_destroy(&mut attributes);
        let unused = (&raw const attributes).addr().wrapping_sub(lowest.addr());
        if (2 * MARGIN..size).contains(&unused) {
            libc::madvise(lowest, (unused / MARGIN - 1) * MARGIN, libc::MADV_DONTNEED);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn trim() {}
