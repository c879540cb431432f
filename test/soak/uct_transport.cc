#include "support/observe.h"
#include "transport.h"

#include <cstring>
#include <map>
#include <optional>

namespace zipc::soak {
namespace {

using test::Layout;

using LossHandlers = std::map<uct_ep_h, std::function<void()>>;

class UctChannel : public Endpoint {
public:
    UctChannel(test::UctSession& session, uct_ep_h ep, LossHandlers& handlers)
        : session_(session), ep_(ep), handlers_(handlers)
    {
    }
    ~UctChannel() override
    {
        const auto cancel = [](uct_pending_req_t* request, void*) {
            static_cast<Operation::Request*>(request)->operation->end(UCS_ERR_CANCELED);
        };
        uct_ep_pending_purge(ep_, cancel, nullptr);
        session_.disconnect(ep_);
        handlers_.erase(ep_);
    }

    bool unpack(Memory window, const Offer& offer) override
    {
        try {
            remotes_[raw(window)].emplace(session_, ep_, offer);
            return true;
        } catch (const std::runtime_error&) {
            return false;
        }
    }

    void post(Operation& operation) override
    {
        const auto complete = [](uct_completion_t* self) {
            static_cast<Operation::Completion*>(self)->operation->end(self->status);
        };
        const auto retry = [](uct_pending_req_t* self) {
            const auto& request = *static_cast<Operation::Request*>(self);
            return static_cast<UctChannel*>(request.channel)->try_to_start(*request.operation)
                       ? UCS_OK
                       : UCS_ERR_NO_RESOURCE;
        };
        operation.completion = {{complete, 1, UCS_OK}, &operation};
        operation.request = {{retry, {}}, &operation, this};
        while (!try_to_start(operation) &&
               uct_ep_pending_add(ep_, &operation.request, 0) == UCS_ERR_BUSY) {
        }
    }

private:
    bool try_to_start(Operation& operation)
    {
        const ucs_status_t status = start(operation);
        if (status != UCS_INPROGRESS && status != UCS_ERR_NO_RESOURCE) {
            operation.end(status);
        }
        return status != UCS_ERR_NO_RESOURCE;
    }

    ucs_status_t start(Operation& operation)
    {
        const auto& limits = session_.attributes.cap;
        const auto offset = static_cast<std::int64_t>(operation.offset);
        uct_completion_t* done = &operation.completion;
        const uct_iface_ops_t& ops = session_.iface->ops;
        switch (operation.kind) {
        case Operation::Kind::put:
            return remote(operation).start_put(operation.local, offset,
                                               transfer_layout(operation, limits.put), done);
        case Operation::Kind::get:
            return remote(operation).start_get(operation.local, offset,
                                               transfer_layout(operation, limits.get), done);
        case Operation::Kind::atomic:
            return operation.width == sizeof(std::uint32_t)
                       ? apply<std::uint32_t>(operation, ops.ep_atomic32_post,
                                              ops.ep_atomic32_fetch, ops.ep_atomic_cswap32)
                       : apply<std::uint64_t>(operation, ops.ep_atomic64_post,
                                              ops.ep_atomic64_fetch, ops.ep_atomic_cswap64);
        case Operation::Kind::message:
            return test::send_message(ep_, operation.local, message_layout(operation));
        case Operation::Kind::fence:
            return operation.style % 4 == 0 ? uct_iface_fence(session_.iface, 0)
                                            : uct_ep_fence(ep_, 0);
        default:
            return uct_ep_flush(ep_, 0, done);
        }
    }

    template <typename Word, typename Post, typename Fetch, typename CompareAndSwap>
    ucs_status_t apply(Operation& operation, Post post, Fetch fetch, CompareAndSwap swap_if_equal)
    {
        const std::uint64_t address = remote(operation).address + operation.offset;
        const uct_rkey_t key = remote(operation).key.rkey;
        auto* result = reinterpret_cast<Word*>(operation.local.data);
        if (operation.atomic == UCT_ATOMIC_OP_CSWAP) {
            return swap_if_equal(ep_, operation.compared, operation.operand, address, key, result,
                                 &operation.completion);
        }
        return result == nullptr ? post(ep_, operation.atomic, operation.operand, address, key)
                                 : fetch(ep_, operation.atomic, operation.operand, result, address,
                                         key, &operation.completion);
    }

    template <typename Limits>
    static Layout transfer_layout(const Operation& operation, const Limits& limits)
    {
        const Layout layout = test::all_layouts[operation.style % test::all_layouts.size()];
        const bool is_buffered = layout == Layout::short_ || layout == Layout::bcopy;
        return is_buffered && operation.local.size > limits.max_bcopy ? Layout::zcopy : layout;
    }

    [[nodiscard]] Layout message_layout(const Operation& operation) const
    {
        const Layout layout = test::all_layouts[operation.style % test::all_layouts.size()];
        if (operation.local.size <= session_.attributes.cap.am.max_short) {
            return layout;
        }
        return operation.style % 2 == 0 ? Layout::bcopy : Layout::zcopy;
    }

    [[nodiscard]] const test::UctRemote& remote(const Operation& operation) const
    {
        const auto& remote = remotes_[raw(operation.window)];
        if (!remote) {
            fault("an operation has no key");
        }
        return *remote;
    }

    test::UctSession& session_;
    uct_ep_h ep_;
    LossHandlers& handlers_;
    std::array<std::optional<test::UctRemote>, memory_count> remotes_;
};

class UctTransport : public Transport {
public:
    explicit UctTransport(Reader& reader)
    {
        session_.on_message = [&reader](Bytes message) {
            MessageHeader label{};
            if (message.size < sizeof(label)) {
                fault("UCT: a message is shorter than its label");
            }
            std::memcpy(&label, message.data, sizeof(label));
            const Bytes contents = message.slice(sizeof(label), message.size - sizeof(label));
            reader.on_arrival(label, contents.size);
            reader.on_contents(label, contents, UCS_OK);
        };
        session_.on_failure = [this](uct_ep_h ep, ucs_status_t) {
            if (handlers_.count(ep) == 0) {
                fault("UCT: the error handler ran for an endpoint that does not exist");
            }
            handlers_[ep]();
        };
    }

    [[nodiscard]] bool keeps_order() const override { return true; }
    [[nodiscard]] bool has_atomics() const override { return true; }
    [[nodiscard]] std::size_t longest_message() const override
    {
        return session_.attributes.cap.am.max_bcopy - sizeof(MessageHeader);
    }

    std::unique_ptr<Region> allocate(std::size_t size) override
    {
        return std::make_unique<RegionOf<test::UctWindow>>(session_, test::Backing::allocated,
                                                           size);
    }
    std::unique_ptr<Region> expose(Bytes bytes) override
    {
        return std::make_unique<RegionOf<test::UctWindow>>(session_, bytes);
    }

    [[nodiscard]] Blob address() const override
    {
        test::UctAddress own = session_.address();
        own.device.insert(own.device.end(), own.iface.begin(), own.iface.end());
        return own.device;
    }

    std::unique_ptr<Endpoint> connect(const Blob& address, std::function<void()> on_loss) override
    {
        const auto middle = address.begin() + session_.attributes.device_addr_len;
        uct_ep_h ep = nullptr;
        if (session_.try_connect({{address.begin(), middle}, {middle, address.end()}}, &ep) !=
            UCS_OK) {
            return nullptr;
        }
        handlers_[ep] = std::move(on_loss);
        return std::make_unique<UctChannel>(session_, ep, handlers_);
    }

    bool progress() override { return uct_worker_progress(session_.worker) != 0; }
    bool arm() override
    {
        return uct_iface_event_arm(session_.iface, UCT_EVENT_RECV | UCT_EVENT_SEND_COMP) == UCS_OK;
    }
    [[nodiscard]] int descriptor() const override
    {
        int number = -1;
        test::must(uct_iface_event_fd_get(session_.iface, &number));
        return number;
    }

private:
    LossHandlers handlers_;
    test::UctSession session_;
};

}  // namespace

std::unique_ptr<Transport> open_uct_transport(Reader& reader)
{
    return std::make_unique<UctTransport>(reader);
}

}  // namespace zipc::soak
