// Package netguard keeps requests to URLs that strangers supply away from
// private networks. It judges the address that is about to be dialled, so no
// name, redirect or unusual spelling of an address gets round it.
package netguard

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"code.dny.dev/ssrf"
)

// ErrRefused is in the chain of the error for an address that may not be reached.
var ErrRefused = errors.New("not a public address")

var public = ssrf.New()

// Guard lets public addresses through.
type Guard struct {
	// Allow lists the networks that may be reached besides.
	Allow []netip.Prefix
}

// Check returns nil if the address may be reached.
func (g Guard) Check(addr netip.Addr) error {
	addr = addr.WithZone("").Unmap()
	if slices.ContainsFunc(g.Allow, func(p netip.Prefix) bool { return p.Contains(addr) }) {
		return nil
	}
	if ssrf.IPv6NAT64Prefix.Contains(addr) { // How a machine with only IPv6 reaches IPv4.
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	if !addr.IsValid() || public.SafeAddr(addr) != nil {
		return fmt.Errorf("%s is %w", addr, ErrRefused)
	}
	return nil
}

// Dial is net.Dialer.DialContext for the addresses that pass Check.
func (g Guard) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Control: func(_, resolved string, _ syscall.RawConn) error {
		to, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		return g.Check(to.Addr())
	}}
	return dialer.DialContext(ctx, network, address)
}
