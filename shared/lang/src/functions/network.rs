//! Functions of IP address prefixes.

use std::net::{Ipv4Addr, Ipv6Addr};

use dashu_int::IBig;
use hectare_value::{Type, Value};

use super::call::{Call, CallError, Function, FunctionResult, number, string};

pub(super) fn functions() -> Vec<Function> {
    vec![
        Function::new("cidrhost", [string("prefix"), number("hostnum")], Type::String, cidrhost),
        Function::new("cidrnetmask", [string("prefix")], Type::String, cidrnetmask),
        Function::new("cidrsubnet", [string("prefix"), number("newbits"), number("netnum")], Type::String, cidrsubnet),
        Function::new("cidrsubnets", [string("prefix")], Type::list(Type::String), cidrsubnets)
            .variadic(number("newbits")),
        Function::new(
            "cidrcontains",
            [string("containing_prefix"), string("contained_ip_or_prefix")],
            Type::Bool,
            cidrcontains,
        ),
    ]
}

#[derive(Clone, Copy)]
struct Prefix {
    first: u128,
    length: u32,
    /// 32 or 128.
    width: u32,
}

impl Prefix {
    fn of_argument(call: &Call<'_>, index: usize) -> Result<Prefix, CallError> {
        let text = call.str(index)?;
        Prefix::parse(text).ok_or_else(|| CallError::at(index, format!("invalid CIDR address {}", call.quote(text))))
    }

    fn parse(text: &str) -> Option<Prefix> {
        let (address, length) = text.split_once('/')?;
        let host = Prefix::parse_address(address)?;
        let prefix = Prefix { length: decimal(length).filter(|length| *length <= host.width)?, ..host };
        Some(Prefix { first: prefix.first & !prefix.host_mask(), ..prefix })
    }

    /// Unlike the standard library, the peers allow leading zeros, and read `010` as ten.
    fn parse_address(text: &str) -> Option<Prefix> {
        let octets = |text: &str| {
            let octets: Option<Vec<u8>> = text.split('.').map(|octet| decimal(octet)?.try_into().ok()).collect();
            <[u8; 4]>::try_from(octets?).ok().map(Ipv4Addr::from)
        };
        if !text.contains(':') {
            return Some(Prefix { first: u32::from(octets(text)?).into(), length: 32, width: 32 });
        }
        let group = |group: &str| match octets(group) {
            Some(dotted) => dotted.to_string(),
            None if group.starts_with('0') => format!("{:0>1}", group.trim_start_matches('0')),
            None => group.to_owned(),
        };
        let address: Ipv6Addr = text.split(':').map(group).collect::<Vec<_>>().join(":").parse().ok()?;
        Some(Prefix { first: address.into(), length: 128, width: 128 })
    }

    fn host_mask(self) -> u128 {
        u128::MAX.checked_shr(128 - self.width + self.length).unwrap_or(0)
    }

    fn last(self) -> u128 {
        self.first | self.host_mask()
    }

    /// The first subnet that is longer by the number of bits in the argument at `index`.
    fn extended(self, call: &Call<'_>, index: usize) -> Result<Prefix, CallError> {
        let bits = call.int(index)?;
        let length = u32::try_from(bits.saturating_add(self.length.into())).ok().filter(|length| *length <= self.width);
        length.map(|length| Prefix { length, ..self }).ok_or_else(|| {
            let length = call.show(self.length);
            let bits = call.show(bits);
            CallError::at(index, format!("insufficient address space to extend prefix of {length} by {bits}"))
        })
    }

    /// An IPv4 prefix that was written as IPv6 (`::ffff:10.0.0.0/104`) counts as IPv4 in the peers.
    fn unmapped(self) -> Prefix {
        match Ipv6Addr::from(self.first).to_ipv4_mapped() {
            Some(address) => {
                Prefix { first: u32::from(address).into(), length: self.length.saturating_sub(96), width: 32 }
            }
            None => self,
        }
    }

    fn address(self) -> String {
        match self.unmapped() {
            Prefix { first, width: 32, .. } => Ipv4Addr::from(first as u32).to_string(),
            Prefix { first, .. } => Ipv6Addr::from(first).to_string(),
        }
    }

    fn to_value(self) -> Value {
        format!("{}/{}", self.address(), self.unmapped().length).into()
    }
}

fn decimal(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn whole_number(call: &Call<'_>, index: usize) -> Result<IBig, CallError> {
    call.number(index)?.to_integer().ok_or_else(|| CallError::at(index, "value must be a whole number"))
}

fn cidrhost(call: &Call<'_>) -> FunctionResult {
    let prefix = Prefix::of_argument(call, 0)?;
    let number = whole_number(call, 1)?;
    let from_start = if number < IBig::ZERO { &number + IBig::from(prefix.host_mask()) + 1 } else { number.clone() };
    let host = u128::try_from(from_start).ok().filter(|host| *host <= prefix.host_mask()).ok_or_else(|| {
        let length = call.show(prefix.length);
        let number = call.show(number);
        CallError::at(1, format!("prefix of {length} does not accommodate a host numbered {number}"))
    })?;
    Ok(Prefix { first: prefix.first | host, ..prefix }.address().into())
}

fn cidrnetmask(call: &Call<'_>) -> FunctionResult {
    match Prefix::of_argument(call, 0)? {
        prefix @ Prefix { width: 32, .. } => Ok(Ipv4Addr::from(!prefix.host_mask() as u32).to_string().into()),
        _ => Err(CallError::at(0, "IPv6 addresses cannot have a netmask")),
    }
}

fn cidrsubnet(call: &Call<'_>) -> FunctionResult {
    let parent = Prefix::of_argument(call, 0)?;
    let subnet = parent.extended(call, 1)?;
    let number = whole_number(call, 2)?;
    let offset = u128::try_from(&number << (subnet.width - subnet.length) as usize).ok();
    let offset = offset.filter(|offset| *offset <= parent.host_mask()).ok_or_else(|| {
        let bits = call.show(i64::from(subnet.length) - i64::from(parent.length));
        let number = call.show(number);
        CallError::at(2, format!("prefix extension of {bits} does not accommodate a subnet numbered {number}"))
    })?;
    Ok(Prefix { first: parent.first | offset, ..subnet }.to_value())
}

fn cidrsubnets(call: &Call<'_>) -> FunctionResult {
    let parent = Prefix::of_argument(call, 0)?;
    // The peers count from the address before the first, and so refuse a prefix that starts at zero.
    let mut taken = parent.first.checked_sub(1);
    let mut subnets = Vec::new();
    let most = if call.host.is_later_release() { parent.width } else { 32 };
    for index in 1..call.args.len() {
        if !(1..=most.into()).contains(&call.int(index)?) {
            return Err(CallError::at(index, format!("must extend the prefix by at least one bit and at most {most}")));
        }
        let size = parent.extended(call, index)?;
        let first =
            taken.and_then(|taken| (taken | size.host_mask()).checked_add(1)).filter(|first| *first <= parent.last());
        let full = || {
            CallError::at(
                index,
                format!(
                    "not enough remaining address space for a subnet with a prefix of {} bits",
                    call.show(size.length)
                ),
            )
        };
        let subnet = Prefix { first: first.ok_or_else(full)?, ..size };
        taken = Some(subnet.last());
        subnets.push(subnet.to_value());
    }
    Ok(Value::list(Type::String, subnets))
}

fn cidrcontains(call: &Call<'_>) -> FunctionResult {
    let outer = Prefix::of_argument(call, 0)?.unmapped();
    let inner = Prefix::parse_address(call.str(1)?).map_or_else(|| Prefix::of_argument(call, 1), Ok)?.unmapped();
    if outer.width != inner.width {
        return Err(CallError::new("address family mismatch: one is IPv4 and the other IPv6"));
    }
    Ok((outer.first <= inner.first && inner.last() <= outer.last()).into())
}
