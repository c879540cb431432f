// Visits and leases against unmap, in a cache with room for one mapping. One worker visits, one
// leases and evicts, and the service thread invalidates when an owner dies or frees its memory.
#include "property.pml"

mtype = {
    open_when_used,  // Nobody touches a closed mapping, or that of another key.
    closed_at_last   // Every retired or outdated mapping closes, with no further call.
}

#define ENTRIES 3
#define NONE ENTRIES

// The first key's owner may go.
#define FIRST 0
#define SECOND 1
bool first_is_offered = true, notice;
#define is_outdated(of) (of == FIRST && !first_is_offered)

// The list that an entry is on. Entry::cached is true for CACHED only.
#define SPARE 0
#define CACHED 1
#define RETIRED 2
#define CLOSING (3 + _pid)
byte list[ENTRIES], key[ENTRIES], leases[ENTRIES];
bool is_open[ENTRIES];
bool locked;
byte hint = NONE;

// Visitor::visiting_ as other threads see it, and the stores that are on their way to it.
byte visiting = NONE;
chan store_buffer = [2] of { byte };

byte workers_done;
hidden byte i;
#define each_entry for (i : 0 .. ENTRIES - 1)
#define when(condition, ...) if :: condition -> __VA_ARGS__ :: else fi

inline flush() { do :: store_buffer ? visiting :: empty(store_buffer) -> break od }

// Taking the mutex is a locked instruction. What is done under it is one step.
#define VISITOR 0
#define under_lock(...) d_step { !locked -> when(_pid == VISITOR, flush()); __VA_ARGS__; skip }

#define is_closable(e) (list[e] == RETIRED && leases[e] == 0)
#define is_closing(e) (list[e] == CLOSING)

// MappingCache::close_unused
inline close_unused()
{
    under_lock(each_entry { closes = closes || is_closable(i) }; locked = closes);
    if
    :: closes ->
#ifndef NO_MEMBARRIER
       d_step { flush(); skip }  // AsymmetricBarrier::heavy
#endif
       d_step {
           each_entry { when(is_closable(i) && visiting != i, list[i] = CLOSING) }
           locked = false;
           closes = false
       }
       d_step { each_entry { when(is_closing(i), is_open[i] = false) }; skip }
       under_lock(each_entry { when(is_closing(i), list[i] = SPARE) })
    :: else
    fi
}

// Imports::drop_outdated, by MappingCache::invalidate_if
inline drop_outdated()
{
    under_lock(each_entry { when(list[i] == CACHED && is_outdated(key[i]), list[i] = RETIRED) });
    close_unused()
}

inline look_up() { each_entry { when(list[i] == CACHED && key[i] == wanted, entry = i) } }

// MappingCache::evict_to_limits, where `entry` is the newest.
inline evict()
{
    each_entry {
        if
        :: i != entry && list[i] == CACHED && list[entry] == CACHED ->
           if
           :: leases[i] == 0 -> list[i] = RETIRED
           :: leases[i] != 0 && leases[entry] == 0 -> list[entry] = RETIRED
           :: else
           fi
        :: else
        fi
    }
}

// MappingCache::insert
inline insert()
{
    look_up();
    each_entry {
        when(entry == NONE && list[i] == SPARE,
             entry = i; key[i] = wanted; is_open[i] = true; list[i] = CACHED)
    }
    leases[entry]++;
    evict()
}

inline touch() { check(open_when_used, is_open[entry] && key[entry] == wanted) }

// Imports::map, the use of the lease, and its end
inline use_by_lease()
{
    // MappingCache::acquire
    under_lock(look_up(); when(entry != NONE, leases[entry]++));
    if
    :: entry == NONE ->
       drop_outdated();
       // The owner sends the file only while it offers it.
       when(!is_outdated(wanted), under_lock(insert()); close_unused())
    :: else
    fi;
    if
    :: entry != NONE ->
       if
#ifndef NO_RECHECK
       :: is_outdated(wanted) -> drop_outdated()
#endif
       :: else -> when(wanted == FIRST, hint = entry); touch()  // Lease::remember_in
       fi;
       // MappingCache::unpin
       under_lock(leases[entry]--; when(leases[entry] == 0, evict()); entry = NONE);
       close_unused()
    :: else
    fi
}

// MappingLookup::Guard, for three operations with one key
active proctype visitor()
{
    byte entry = NONE, wanted = FIRST, operations;
    bool found, closes;
    do
    :: d_step { operations < 3 -> operations++; entry = hint }
       if
       :: entry != NONE ->
          // Visit::Visit. AsymmetricBarrier::light takes no fence.
          store_buffer ! entry;
          found = list[entry] == CACHED;
#ifndef NO_KEY_CHECK
          found = found && key[entry] == wanted;
#endif
          when(found, touch());
          // Visit::~Visit
          store_buffer ! NONE;
          if
#ifndef NO_CLOSE_AFTER_VISIT
          :: atomic { list[entry] != CACHED -> entry = NONE } close_unused()
#endif
          :: else -> entry = NONE
          fi
       :: else
       fi;
       if
       :: found -> found = false
       :: else -> use_by_lease()
       fi
    :: break
    od;
    workers_done++
}

// RemoteKey::pointer_to, or another worker's miss
active proctype leaser()
{
    byte entry = NONE, wanted;
    bool closes;
    if :: wanted = FIRST :: wanted = SECOND fi;
    use_by_lease();
    workers_done++
}

// LocalProcess::review_peers, at a tick
active proctype service()
{
    bool closes;
    notice -> drop_outdated()
}

active proctype memory()
{
    do :: store_buffer ? visiting od
}

// The liveness drops or the table changes first, and the socket tells of it afterwards.
active proctype fate()
{
    if
    :: skip
    :: first_is_offered = false; notice = true
    fi;
    timeout -> d_step {
        check(closed_at_last, workers_done == 2);
        each_entry {
            check(closed_at_last, !is_open[i] || (list[i] == CACHED && !is_outdated(key[i])))
        }
        skip
    }
}
