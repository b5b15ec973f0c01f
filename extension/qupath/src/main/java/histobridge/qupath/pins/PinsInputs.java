package histobridge.qupath.pins;

import com.google.gson.JsonObject;
import histobridge.bridge.BridgeException;
import histobridge.bridge.Message;
import histobridge.bridge.Monitor;
import histobridge.protocol.CellProtocol.CellPlan;
import histobridge.protocol.PinsProtocol.InputBag;
import histobridge.protocol.PinsProtocol.PinsImage;
import histobridge.protocol.PinsProtocol.PinsRegion;
import histobridge.protocol.PinsProtocol.PinsRequest;
import histobridge.qupath.CellTable;
import histobridge.qupath.cells.ScopeCells;
import histobridge.qupath.image.ServedImage;
import histobridge.qupath.objects.ObjectFactory;
import histobridge.qupath.objects.Ownership;
import histobridge.qupath.objects.Scope;
import histobridge.qupath.objects.Scopes;
import java.awt.image.BufferedImage;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import qupath.lib.images.ImageData;
import qupath.lib.projects.ProjectImageEntry;

/** Adds images to a PINS request. Stored cell measurements go in temporary files, being too large for a message. */
public final class PinsInputs implements AutoCloseable {
    private final PinsRequest request;
    private final JsonObject cellSettings;
    private final Monitor monitor;
    private final List<Path> cellFiles = new ArrayList<>();

    /** {@code cellSettings} are those that stored measurements must have, or null if the method uses no cells. */
    public PinsInputs(PinsRequest request, JsonObject cellSettings, Monitor monitor) {
        this.request = request;
        this.cellSettings = cellSettings;
        this.monitor = monitor;
    }

    public PinsRequest getRequest() {
        return request;
    }

    public void addImage(String name, Map<String, String> entryMetadata, List<Scope> scopes) {
        var first = scopes.getFirst();
        if (scopes.stream().anyMatch(scope -> !scope.getPlane().equals(first.getPlane()))) {
            throw new BridgeException(name + " has annotations on several planes; choose those of one plane.");
        }
        var image = ServedImage.ofHematoxylinEosin(first);
        var cellPlan = cellSettings == null ? null : ScopeCells.requestPlan(image, cellSettings, monitor);
        var bags = scopes.stream().map(scope -> new InputBag(scope.getName(), scope.encodeOutline(),
            scope.parent().isTMACore(), Ownership.getClassName(scope.parent()),
            new LinkedHashMap<>(scope.parent().getMetadata()), cellPlan == null ? null : writeCells(scope, cellPlan)));
        var regions = first.getHierarchy().getAnnotationObjects().stream()
            .filter(area -> area.getPathClass() != null && area.getROI().isArea() && first.isOnPlane(area.getROI()))
            .map(area -> new PinsRegion(
                Ownership.getClassName(area), ObjectFactory.encodeOutline(area), Ownership.isUneditedRegion(area)));
        request.images().add(new PinsImage(image.describe(), name, first.imageData().getServerPath() + first.getPlane(),
            entryMetadata, bags.toList(), regions.toList()));
    }

    /** Adds the scopes that may have a label, and returns the first. With none, it returns null and checks nothing. */
    public Scope addTrainingImage(ProjectImageEntry<BufferedImage> entry, ImageData<BufferedImage> imageData) {
        var hierarchy = imageData.getHierarchy();
        var parents = hierarchy.getTMAGrid() != null ? Scopes.listGridCores(hierarchy).stream() : Stream.concat(
            Stream.of(hierarchy.getRootObject()).filter(root -> !entry.getMetadata().isEmpty()),
            hierarchy.getAnnotationObjects().stream()
                .filter(area -> Scopes.isUserArea(area) && (area.getPathClass() != null || area.hasMetadata())));
        var scopes = parents.map(parent -> new Scope(imageData, parent)).toList();
        if (scopes.isEmpty()) {
            return null;
        }
        addImage(entry.getImageName(), entry.getMetadata(), scopes);
        return scopes.getFirst();
    }

    /** Returns a file with {@link CellTable#xy} and then {@link CellTable#values}, or null if none are stored. */
    private String writeCells(Scope scope, CellPlan plan) {
        var table = new ScopeCells(scope, plan).readStoredTable();
        if (table == null || table.cells().isEmpty()) {
            return null;
        }
        try {
            cellFiles.add(Files.createTempFile("histobridge-cells", ".bin"));
            try (var stream = Files.newOutputStream(cellFiles.getLast())) {
                stream.write(Message.toBytes(table.xy()));
                stream.write(Message.toBytes(table.values()));
            }
            return cellFiles.getLast().toString();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    @Override
    public void close() {
        cellFiles.forEach(file -> file.toFile().delete());
    }
}
