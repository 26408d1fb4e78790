//! How much memory a program may count on, and sizes as users write them.

/// The bytes that the machine has, or the container if that has fewer.
pub fn machine_memory() -> u64 {
    // SAFETY: sysconf only reads a setting of the system.
    let [pages, page_size] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    let machine = u64::try_from(pages).map_or(u64::MAX, |pages| pages * page_size as u64);
    machine.min(hectare_os::container_memory().unwrap_or(u64::MAX))
}

/// In bytes, from a text such as `8G`.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.to_uppercase();
    let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == unit.trim_end_matches(['B', 'I']));
    let size = number.parse::<u64>().ok().zip(power).and_then(|(number, power)| number.checked_mul(1 << (10 * power)));
    size.ok_or("a size is a whole number and K, M, G or T")
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_have_binary_units() {
        assert_eq!(["512", "8G", "2MiB"].map(super::parse_size), [Ok(512), Ok(8 << 30), Ok(2 << 20)]);
        assert!(["", "1.5G", "G", "99999999999T"].iter().all(|text| super::parse_size(text).is_err()));
    }
}
